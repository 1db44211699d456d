import asyncio
import os
import re
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
from support.shells import count_running, eventually, git, make_repository, unique_sleep

from finback.agent.tool import ToolContext
from finback.core.effects import Grants
from finback.core.errors import ToolError
from finback.core.secrets import Secrets
from finback.host import process
from finback.tools.bash import shell_tools

SECRET = "tok-5f8a1c9e7b3d4a60"


@pytest.fixture
def plain(open_shell):
    return open_shell("none")


def escaping(sleep):
    """Five children, each of which a simpler way of ending a tree would miss."""
    return (
        f"{sleep} & (setsid {sleep} >/dev/null 2>&1 &); timeout 99 {sleep} & "
        f"env -i setsid {sleep} & trap '' TERM; {sleep}"
    )


async def test_folder_variables_and_functions_last(shell, project):
    await shell.run(
        "mkdir 'a b' && cd 'a b' && export A=$'1\\n\\'2' && unset LANG; f() { echo f; }"
    )
    result = await shell.run('echo "$PWD|$A|${LANG-unset}"; f; cd -')
    assert result.text == f"{project}/a b|1\n'2|unset\nf\n{project}\n"
    assert shell.cwd == project


async def test_cd_goes_back_whatever_folder_the_user_came_from(plain, project, monkeypatch):
    monkeypatch.setenv("OLDPWD", "/")
    await plain.run("mkdir sub")
    await plain.run("cd sub")
    assert (await plain.run("cd -")).text == f"{project}\n"


@pytest.mark.parametrize("end", ["exit 3", "set -e; (exit 3)", "trap 'echo bye' EXIT; (exit 3)"])
async def test_state_lasts_however_the_line_ends(plain, project, end):
    assert (await plain.run(f"mkdir sub; cd sub; export A=1; {end}")).exit_code == 3
    assert (await plain.run("echo $A; pwd")).text == f"1\n{project}/sub\n"


@pytest.mark.parametrize(
    "line", ["if (", "exec true", "kill -9 $$", "exec >&-", "set -euxC; PATH="]
)
async def test_no_line_breaks_the_next(plain, line):
    await plain.run("export A=1")
    assert "finback" not in (await plain.run(line)).text
    assert (await plain.run("echo $A")).text == "1\n"


async def test_a_function_cannot_stand_in_for_a_trusted_program(plain):
    await plain.run("git() { echo fake; }")
    assert "git version" in (await plain.run("git --version", grants=Grants(git=True))).text
    assert (await plain.run("git")).text == "fake\n"


@pytest.mark.parametrize("grants", [Grants(git=True), Grants(unsandboxed=True)])
async def test_nor_can_a_variable_choose_the_program(shell, project, grants):
    for name in ("git", "only-here"):
        (project / name).write_text("#!/bin/sh\necho fake\n")
        (project / name).chmod(0o755)
    await shell.run("export PATH=$PWD:$PATH GIT_SSH_COMMAND=x GIT_AUTHOR_NAME=me")
    line = "git --version; only-here; echo $GIT_SSH_COMMAND$GIT_AUTHOR_NAME"
    assert re.fullmatch("git version.*\nfake\nme\n", (await shell.run(line, grants=grants)).text)
    assert (await shell.run(line)).text == "fake\nfake\nxme\n"


@pytest.mark.parametrize("grants", [Grants(git=True), Grants(credentials=True)])
async def test_nor_can_a_variable_load_code_into_it(shell, grants):
    loaders = (
        "PYTHONPATH PYTHONSTARTUP NODE_OPTIONS NODE_PATH BASH_ENV PERL5OPT RUBYOPT CLASSPATH "
        "JAVA_TOOL_OPTIONS RUSTC_WRAPPER npm_config_script_shell CLOUDSDK_PYTHON GH_BROWSER"
    )
    data = "AWS_PROFILE NODE_ENV BUILD_PATH BRANCH PYTHON_VERSION"
    await shell.run(f"for name in {loaders} {data}; do export $name=planted; done")
    line = "env | sed -n 's/=planted$//p'"
    assert set((await shell.run(line, grants=grants)).text.split()) == set(data.split())
    assert set((await shell.run(line)).text.split()) == set(f"{loaders} {data}".split())


async def test_with_no_sandbox_in_force_all_definitions_last(plain):
    free = Grants(unsandboxed=True)
    await plain.run("f() { echo $PATH; }; export PATH=/first:$PATH", grants=free)
    assert (await plain.run("f", grants=free)).text.startswith("/first:")


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
async def test_any_value_lasts(plain, project, locale):
    values = [b"", b'a"$`\\E\\', "中 文".encode(), b'\n"\ndeclare -x B="1"', bytes(range(1, 256))]
    for number, value in enumerate(values):
        (project / f"in{number}").write_bytes(value)
    each = "for n in 0 1 2 3 4; do {}; done"
    await plain.run(f"LC_ALL={locale}; " + each.format('export V$n="$(cat in$n)"'))
    await plain.run(each.format("printenv V$n > out$n"))
    assert [(project / f"out{n}").read_bytes()[:-1] for n in range(5)] == values


async def test_the_user_reads_how_it_ended_in_their_language(plain, monkeypatch):
    monkeypatch.setattr("finback.core.language._language", "zh")
    result = await plain.run("echo hi; exit 3")
    assert (result.text, result.shown) == ("hi\n[Exit code 3]", "hi\n[退出码 3]")


async def test_nothing_runs_in_the_wrong_folder(plain, project):
    await plain.run("mkdir sub; cd sub")
    (project / "sub").rmdir()
    assert "Not run" in (await plain.run("touch here")).text
    assert plain.cwd == project and not (project / "here").exists()


async def test_lines_run_together_and_keep_each_others_changes(shell):
    meet = "export {0}=1; touch {0}; until [ -e {1} ]; do sleep 0.01; done"
    await asyncio.gather(shell.run(meet.format("A", "B")), shell.run(meet.format("B", "A")))
    assert (await shell.run("echo $A$B")).text == "11\n"


async def test_a_long_line_arrives_whole(plain, project):
    body = "中文 $x `y` 'z'\n" * 20_000
    await plain.run(f"cat > f <<'END'\n{body}END")
    assert (project / "f").read_text() == body


async def test_nothing_waits_for_a_person(shell, project):
    make_repository(project)
    assert (await shell.run("cat; read x; (: </dev/tty) 2>/dev/null || echo none")).text == "none\n"
    assert (await shell.run("git -p log --format=%s")).text == "first\n"
    for line in ("git rebase -i --root", "git commit --allow-empty"):
        assert (await shell.run(line, grants=Grants(git=True))).exit_code
    assert git(project, "log", "--format=%s") == "first\n"


async def test_a_background_child_becomes_a_job_that_later_lines_can_end(shell):
    sleep = unique_sleep()
    result = await shell.run(f"{sleep} >/dev/null 2>&1 & echo $! > pid")
    assert result.exit_code == 0 and "job 1" in result.text and result.job.running
    await shell.run("kill $(cat pid)")
    assert not (await shell.check(result.job, wait=20)).job


async def test_a_timeout_makes_a_job(shell, project):
    line = "echo one; until [ -e go ]; do sleep 0.01; done; echo two; exit 4"
    first = await shell.run(line, timeout=0.05)
    assert first.exit_code is None and "job 1" in first.text
    (project / "go").touch()
    rest = await shell.check(first.job, wait=20)
    assert rest.text.endswith("two\n[Exit code 4]") and (first.text + rest.text).count("one") == 1


async def test_a_key_sends_the_command_to_the_background(plain):
    assert not plain.send_to_background()
    task = asyncio.create_task(plain.run(unique_sleep()))
    await eventually(plain.send_to_background)
    assert (await task).job.running


async def test_cancel_ends_the_whole_tree_and_no_other(shell):
    sleep, other = unique_sleep(), unique_sleep()
    await shell.run(f"{other} &")
    task = asyncio.create_task(shell.run(escaping(sleep)))
    await eventually(lambda: count_running(sleep) == 5)
    task.cancel()
    await eventually(lambda: not count_running(sleep))
    assert count_running(other) == 1


async def test_closing_ends_jobs_and_daemons(shell):
    sleep = unique_sleep()
    await shell.run(f"(setsid {sleep} >/dev/null 2>&1 &)")
    await shell.run(f"{sleep} &")
    await eventually(lambda: count_running(sleep) == 2)
    temp = shell.sandbox.open().temp.folder
    await shell.close()
    await eventually(lambda: not count_running(sleep))
    assert not temp.exists()


async def test_processes_and_scratch_files_go_when_we_are_killed(shell, project):
    sleep = unique_sleep()
    program = f"""
import asyncio, sys
from finback.host.shell import Sandbox, Shell, Workspace
shell = Shell(w := Workspace("."), Sandbox(w, {shell.sandbox.level!r}))
print(shell.sandbox.open().temp.folder, flush=True)
asyncio.run(shell.run(sys.argv[1]))"""
    line = f"(setsid {sleep} >/dev/null 2>&1 &); timeout 99 {sleep} & env -i {sleep}"
    link = Path("/tmp", os.urandom(8).hex())
    line = line if shell.sandbox.level == "none" else f"touch {link}; {line}"
    argv = [sys.executable, "-c", program, line]
    with subprocess.Popen(argv, cwd=project, stdout=subprocess.PIPE, text=True) as child:
        temp = Path(child.stdout.readline().strip())
        await eventually(lambda: count_running(sleep) == 3)
        child.kill()
    await eventually(lambda: not count_running(sleep) and not temp.exists())
    assert not link.is_symlink()


async def test_endless_output_takes_bounded_memory_and_disk(plain):
    flood = "yes 'one more line of a very long log' | head -n 3000000"
    tracemalloc.start()
    result = await plain.run(f"echo first; {flood}; echo 'x.c:1: error: no'; {flood}; echo last")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert all(word in result.text for word in ("first", "x.c:1: error", "dropped", "last"))
    assert result.text.endswith("its middle was dropped]")
    saved = Path(re.search(r"Full output: (.*)]", result.text)[1])
    assert len(result.text) < 2000 and saved.stat().st_size < 10e6 and peak < 80e6


async def test_long_output_is_saved_masked_where_it_can_be_read(shell):
    secrets = Secrets()
    secrets.add("TOKEN", SECRET)
    result = await shell.run(f"seq 9000; echo {SECRET}; seq 9000", secrets=secrets)
    saved = Path(re.search(r"Full output: (.*)]", result.text)[1])
    assert shell.workspace.can_read(saved)
    assert (await shell.run(f"sed -n 9001p {saved}")).text == "[secret:TOKEN]\n"


async def test_a_secret_is_masked_however_it_arrives(plain, project):
    secrets, shown = Secrets(), []
    secrets.add("TOKEN", SECRET)
    wait = "touch said; until [ -e go ]; do sleep 0.01; done"
    line = f"printf 'a {SECRET[:9]}'; {wait}; printf '\\033[1m{SECRET[9:]}\\n'"
    options = {"secrets": secrets, "on_output": shown.append}
    first = await plain.run(line, timeout=0, **options)
    await eventually((project / "said").exists)
    second = await plain.check(first.job, wait=0.05, **options)
    (project / "go").touch()
    third = await plain.check(first.job, wait=20, **options)
    assert shown == ["a [secret:TOKEN]\n"] and "[secret:TOKEN]" in third.text
    assert SECRET[:6] not in first.text + second.text


async def test_our_key_is_in_no_childs_environment(plain, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", SECRET)
    monkeypatch.setenv("HEADER", f"Bearer {SECRET}")
    monkeypatch.setenv("COPY", "sk-saved-in-a-file-123")
    monkeypatch.setattr(process, "_keys", set())
    process.withhold("sk-saved-in-a-file-123")
    for text in ((await plain.run("env")).text, (await process.run(["env"])).stdout.decode()):
        assert "HOME=" in text and SECRET not in text and "sk-saved" not in text


async def test_run_feeds_captures_and_times_out():
    data = b"x" * 1_000_000
    done = await process.run(["sh", "-c", "cat; echo no >&2; exit 2"], stdin=data)
    assert done == process.Finished(2, data, b"no\n")
    sleep = unique_sleep()
    assert (await process.run(sleep.split(), stdin=data, timeout=0.05)).exit_code is None
    await eventually(lambda: not count_running(sleep))


async def test_the_tools(plain):
    bash, job = shell_tools(plain)
    events = []
    context = ToolContext(call_id="c", emit=events.append)
    context.secrets.add("TOKEN", SECRET)

    async def use(tool, **arguments):
        return await tool.run(tool.validate(arguments), context)

    assert (await use(bash, command="echo hi; false")).exit_code == 1
    assert [(event.call_id, event.text) for event in events] == [("c", "hi\n")]
    assert bash.effects({"command": "ls"}).read_only
    assert not bash.effects({"command": "cd .. && ls"}).read_only
    sleep = unique_sleep()
    assert "job 1" in (await use(bash, command=sleep, run_in_background=True)).text
    assert "Running" in (await use(job, action="output", id=1)).text
    with pytest.raises(ToolError, match="Running: 1"):
        await use(job, action="stop", id=7)
    assert "stopped" in (await use(job, action="stop", id=1)).text
    assert not count_running(sleep)
    for line in ("echo 'TOKEN=[secret:TOKEN]' > .env", "echo \0"):
        with pytest.raises(ToolError):
            await use(bash, command=line)


async def test_a_workdir_is_entered_first(plain, project):
    bash, _ = shell_tools(plain)
    (project / "a b").mkdir()

    async def use(**arguments):
        return await bash.run(bash.validate(arguments), ToolContext())

    assert "workdir" not in str(bash.spec.parameters)
    assert bash.effects(bash.validate({"command": "ls", "workdir": str(project)})).read_only
    assert (await use(command="pwd", workdir="a b")).text.startswith(f"{project}/a b\n")
    assert (await use(command="pwd", workdir=".")).text == f"{project}\n"
    assert (await use(command="true; touch made", workdir="gone")).exit_code
    assert not (project / "made").exists()


def test_python_ends_without_a_warning():
    program = "import asyncio, finback.host.process as p; asyncio.run(p.run(['true']))"
    done = subprocess.run([sys.executable, "-Xdev", "-c", program], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


async def test_a_missing_shell_is_a_plain_error(open_shell, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ToolError, match="pwsh could not be started"):
        await open_shell("none", kind="pwsh").run("ls")


@pytest.mark.skipif(not shutil.which("pwsh"), reason="needs PowerShell 7")
class TestPowerShell:
    @pytest.mark.parametrize("level", ["bubblewrap", "landlock", "none"])
    async def test_state_lasts(self, open_shell, project, level):
        shell = open_shell(level, kind="pwsh")
        (project / "目录 [1]").mkdir()
        await shell.run("cd -LiteralPath '目录 [1]'; $env:A = \"it's ‘x’\"; function f { 'f' }")
        result = await shell.run('"$env:A"; f; /bin/pwd; cat')
        assert result.text == f"it's ‘x’\nf\n{project}/目录 [1]\n"

    async def test_a_workdir_is_entered_first(self, open_shell, project):
        bash, _ = shell_tools(open_shell("none", kind="pwsh"))
        (project / "it's [1]").mkdir()
        for workdir, code in (("it's [1]", 0), ("gone", 1)):
            arguments = bash.validate({"command": f"touch {code}", "workdir": workdir})
            assert (await bash.run(arguments, ToolContext())).exit_code == code
        assert [file.name for file in (project / "it's [1]").iterdir()] == ["0"]

    @pytest.mark.parametrize(
        ("line", "code", "text"),
        [
            ("[pscustomobject]@{Name='甲'; N=1} # FILE LINE SETUP", 0, "甲"),
            ("[pscustomobject]@{Name='row'}; sh -c 'exit 7'", 7, "row"),
            ("'before'; exit 5", 5, "before"),
            ("Get-Item nothing", 1, "Cannot find path"),
            ("throw 'boom'", 1, "boom"),
            ("if (", 1, "if"),
            ("Read-Host name", 1, "NonInteractive"),
            (
                "sh -c 'echo 系统找不到指定的路径，请检查后重试 | iconv -t gbk'",
                0,
                "找不到指定的路径",
            ),
        ],
    )
    async def test_output_and_exit_codes(self, open_shell, line, code, text):
        result = await open_shell("none", kind="pwsh").run(line)
        assert result.exit_code == code and text in result.text and "__" not in result.text
