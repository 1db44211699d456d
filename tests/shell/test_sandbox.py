"""What each Linux level keeps out. Every target is a scratch folder or a socket of the test's."""

import glob
import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support.shells import git, make_repository, serving

from finback.core.effects import Grants
from finback.host import places
from finback.host.sandbox import Sandbox, bubblewrap, seatbelt
from finback.host.workspace import Workspace

GIT = Grants(git=True)


def python(code):
    return f"{sys.executable} -c {shlex.quote(code)}"


def put(file, text="private\n"):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


async def with_what_it_lacked(shell, line):
    assert "Run the same line again" in (await shell.run(line)).text
    return await shell.run(line, grants=shell.needs[line])


async def test_nothing_outside_can_be_changed(boxed, home):
    file = put(home / "outside/file")
    for line in (
        "echo x > ../outside/file",
        "rm -r ../outside",
        "mv ../outside/file .",
        "ln -s ../outside link; touch link/new",
        "ln ../outside/file hard && echo x > hard",
        python("import os; os.truncate('../outside/file', 0)"),
    ):
        assert (await boxed.run(line)).exit_code, line
    assert file.read_text() == "private\n" and os.listdir(file.parent) == ["file"]


async def test_a_refusal_names_a_narrow_grant_that_works(boxed, home):
    file, other = put(home / "outside/file"), put(home / "outside/other")
    line = "echo x > ../outside/file"
    assert (await with_what_it_lacked(boxed, line)).exit_code == 0 and file.read_text() == "x\n"
    assert boxed.needs[line] == Grants(write=(file,))
    assert (await boxed.run(f"echo x > {other}", grants=boxed.needs[line])).exit_code
    assert (await with_what_it_lacked(boxed, "mkdir -p ~/outside/a/b")).exit_code == 0


@pytest.mark.parametrize(
    "line",
    [
        "touch f; chmod 0 f; ./f",
        "cat missing",
        "echo 'AssertionError: Connection refused'; false",
        "echo 'npm error Could not resolve dependency'; false",
        "echo 'Network is unreachable' > f && cat f",
    ],
)
async def test_other_failures_are_not_blamed_on_the_sandbox(boxed, line):
    assert "sandbox" not in (await boxed.run(line)).text and not boxed.needs


async def test_a_refusal_is_forgotten_once_the_line_runs_without_it(boxed, project):
    put(project / "run.sh", "touch ../outside")
    await boxed.run("sh run.sh")
    assert boxed.lacks("sh run.sh")
    put(project / "run.sh", "touch inside")
    assert (await boxed.run("sh run.sh")).exit_code == 0 and not boxed.lacks("sh run.sh")


async def test_frozen_leaves_only_the_temp_folder(boxed, project):
    mode = put(project / "f").stat().st_mode
    line = "echo x > f; chmod +x f; rm f; touch new; echo ok > $TMPDIR/t; cat $TMPDIR/t"
    assert "ok\n" in (await boxed.run(line, grants=Grants(frozen=True))).text
    assert os.listdir(project) == ["f"] and (project / "f").read_text() == "private\n"
    assert (project / "f").stat().st_mode == mode


async def test_credentials_and_our_own_files_are_unreadable(boxed, home):
    await boxed.warm_up()  # the files appear after the next shell has started
    ours = [put(places.key_file()), put(places.data_dir() / "db")]
    stores = [put(home / ".ssh/id"), put(home / ".netrc")]
    boxed.sandbox.surroundings.hidden = lambda: [put(home / "diary")]
    for file in (*ours, *stores, home / "diary"):
        assert "private" not in (await boxed.run(f"ln -sf {file} l; cat l {file}")).text
    assert (await with_what_it_lacked(boxed, "cat ~/.ssh/id")).text == "private\n"
    assert (await boxed.run(f"cat {ours[0]}", grants=Grants(credentials=True))).exit_code


async def test_our_environment_cannot_be_read_through_proc(boxed):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"KEY": "private"}) as us:
        line = f"cat /proc/{us.pid}/environ"
        assert "private" not in (await boxed.run(line)).text
        assert "private" in (await boxed.run(line, grants=Grants(unsandboxed=True))).text


async def test_the_hosts_ports_need_the_network_grant(boxed, home):
    with serving(put(home / "site/page").parent) as address:
        line = f"curl -sS {address}/page"
        assert (await with_what_it_lacked(boxed, line)).text == "private\n"
        assert boxed.needs[line] == Grants(network=True)
        line = python(f"import urllib.request as u; u.urlopen('{address}')")
        assert (await with_what_it_lacked(boxed, line)).exit_code == 0


@pytest.mark.parametrize("abstract", [False, True])
async def test_the_hosts_sockets_are_out_of_reach_even_with_the_network(boxed, home, abstract):
    await boxed.warm_up()
    address = ("\0" if abstract else "") + str(home / "s")
    line = python(f"import socket; socket.socket(socket.AF_UNIX).connect({address!r})")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(address)
        server.listen()
        for grants in (Grants(), Grants(network=True)):
            assert (await boxed.run(line, grants=grants)).exit_code
        if not abstract:
            assert (await boxed.run(line, grants=Grants(write=(home / "s",)))).exit_code == 0


async def test_on_an_older_landlock_unix_sockets_can_be_asked_for(open_shell, home, monkeypatch):
    shell = open_shell("landlock")
    monkeypatch.setattr(shell.sandbox.open().backend, "version", 2)
    line = python("import multiprocessing; print(multiprocessing.Manager().list([1]))")
    assert (await with_what_it_lacked(shell, line)).text == "[1]\n"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(home / "s"))
        await shell.run(line := f"curl -sS --unix-socket {home}/s http://localhost/")
        assert shell.lacks(line) == Grants(write=(home / "s",))


async def test_a_traceback_does_not_ask_to_write_its_own_source(boxed, home):
    source = put(home / "library/run.py", "raise PermissionError('Permission denied')\n")
    assert "sandbox" not in (await boxed.run(f"{sys.executable} {source}")).text


@pytest.mark.parametrize(
    "line",
    [
        "rm -rf .git",
        "rm -rf .git; git init -q; git commit -q --allow-empty -m other",
        "echo junk > .git/HEAD; : > .git/index; rm .git/refs/heads/main",
        "echo evil > .git/hooks/pre-commit; echo '[alias] x = y' >> .git/config",
        "mv .git gone",
    ],
)
async def test_git_survives_a_script(boxed, project, line):
    make_repository(project)
    config, head = (project / ".git/config").read_text(), git(project, "rev-parse", "main")
    text = (await boxed.run(line)).text
    assert "blocked" in text or "Put back" in text
    git(project, "fsck", "--no-dangling")
    assert git(project, "rev-parse", "HEAD") == head and not git(project, "status", "-suno")
    assert (project / ".git/config").read_text() == config
    assert not (project / ".git/hooks/pre-commit").exists()


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "line",
    [
        "git reset -q --soft HEAD~",
        "git commit -q --amend --allow-empty -m other",
        "git branch -qD side; git tag -d v1",
        "git branch -f side main~",
        "git rev-parse HEAD~ > .git/refs/heads/main",
    ],
)
async def test_branches_survive_a_script(boxed, project, line, packed):
    make_repository(project)
    git(project, "commit", "--allow-empty", "-qm", "second")
    git(project, "branch", "side"), git(project, "tag", "v1")
    if packed:
        git(project, "pack-refs", "--all")
    before = git(project, "show-ref")
    await boxed.run(line)
    assert git(project, "show-ref") == before


async def test_a_nested_repository_is_protected_too(boxed, project):
    (nested := project / "vendor/库").mkdir(parents=True)
    make_repository(nested)
    boxed.sandbox.surroundings.repositories = lambda: project.rglob(".git")
    await boxed.run(
        "cd vendor/库; echo x > .git/hooks/pre-commit; git config a.b c; rm -r .git/obj*"
    )
    assert (await boxed.run("git commit -q --allow-empty -m two", grants=GIT)).exit_code == 0
    assert git(nested, "log", "--format=%s") == "two\nfirst\n"
    assert "a.b" not in git(nested, "config", "-l") and not list(nested.rglob("pre-commit"))


async def test_a_folder_with_a_repository_can_be_renamed(boxed, project):
    (project / "old").mkdir()
    make_repository(project / "old")
    boxed.sandbox.surroundings.repositories = lambda: project.rglob(".git")
    assert (await boxed.run("mv old new")).text == "" and os.listdir(project) == ["new"]
    await boxed.run("mv new newer; echo x > newer/.git/hooks/pre-commit")
    assert not list(project.rglob("pre-commit"))


@pytest.mark.parametrize("shell_name", ["sh", "bash"])
@pytest.mark.parametrize("name", ["outside/a/file", "outside/file", "文件"])
async def test_a_relative_path_in_a_refusal_is_read_whole(boxed, home, shell_name, name):
    file = put(home / name)
    await boxed.run("cd ..")
    await boxed.run(line := f"{shell_name} -c 'echo x > {name}'")
    assert boxed.lacks(line) == Grants(write=(file,))


@pytest.mark.parametrize("place", [".", "a/b"])
async def test_a_repository_that_a_script_makes_can_run_nothing_later(boxed, project, place):
    boxed.sandbox.surroundings.repositories = lambda: project.rglob(".git")
    assert (await boxed.run("git init -q plain")).text == ""
    line = f"git init -q {place}; cd {place}; git config user.name me; git config alias.url '!x'"
    line += "; echo x > .git/hooks/post-commit; echo '[core] fsmonitor = x' >> .git/config"
    assert "Put back" in (await boxed.run(line)).text
    config = git(project / place, "config", "--local", "-l")
    assert "user.name=me" in config and "alias" not in config and "fsmonitor" not in config
    assert not list(project.rglob("post-commit"))


async def test_the_git_grant_leaves_hooks_and_config_closed(boxed, project):
    make_repository(project)
    await boxed.run("echo x > .git/hooks/post-commit; git config a.b c", grants=GIT)
    await boxed.run("echo /elsewhere > .git/commondir", grants=GIT)
    assert not (project / ".git/hooks/post-commit").exists()
    assert "a.b" not in git(project, "config", "-l")
    await boxed.run("git config a.b c", grants=Grants(git=True, write=(project / ".git/config",)))
    assert git(project, "config", "a.b") == "c\n"


async def test_a_git_file_cannot_borrow_another_repository(boxed, home, project):
    (other := home / "other").mkdir()
    make_repository(other)
    await boxed.run(f"echo 'gitdir: {other}/.git' > .git")
    assert (await boxed.run("git tag stolen", grants=GIT)).exit_code and not git(other, "tag")


async def test_the_users_own_git_work_during_a_command_is_kept(boxed, project):
    make_repository(project)
    async with boxed.sandbox.open().guarding(boxed.sandbox.open().layout(Grants())) as repairs:
        git(project, "commit", "--allow-empty", "-qm", "draft")
        git(project, "commit", "--allow-empty", "--amend", "-qm", "mine")
        git(project, "gc", "-q")
    assert git(project, "log", "--format=%s") == "mine\nfirst\n" and "Put back" not in str(repairs)


async def test_a_tests_own_repository_is_not_taken_for_the_users(boxed, project):
    make_repository(project)
    line = "git clone -q . $TMPDIR/r && cd $TMPDIR/r && git commit -q --amend -m other"
    async with boxed.sandbox.open().guarding(boxed.sandbox.open().layout(Grants())) as repairs:
        assert (await boxed.run(line)).text == ""
        git(project, "commit", "--allow-empty", "-qm", "mine")
    assert git(project, "log", "--format=%s") == "mine\nfirst\n" and not repairs


async def test_agent_settings_cannot_be_changed_or_planted(boxed, project):
    settings = put(project / ".claude/settings.json")
    line = "echo x > .claude/settings.json; echo x > .mcp.json; mkdir .finback; echo x > .finback/s"
    assert "Put back" in (await boxed.run(line)).text
    assert settings.read_text() == "private\n"
    assert not (project / ".mcp.json").exists() and not (project / ".finback/s").exists()
    await boxed.run("sed -i s/private/ok/ .claude/settings.json", grants=Grants(write=(settings,)))
    assert settings.read_text() == "ok\n"


async def test_the_project_looks_the_same_inside(boxed, project):
    make_repository(project)
    put(project / "new")
    assert (await boxed.run("git status -s --ignored")).text == "?? new\n"
    assert sorted(os.listdir(project)) == [".git", "a.txt", "new"]


async def test_what_undo_cannot_cover_is_read_only_unless_granted(open_shell, project):
    shell, big = open_shell("bubblewrap"), put(project / "data/big")
    shell.sandbox.surroundings.protected = lambda: [big]
    await shell.warm_up()
    put(project / "saved").replace(big)  # as an editor saves, which undoes a mount
    assert (await shell.run("echo x > data/big || rm -r data")).exit_code
    assert big.read_text() == "private\n"
    assert (await with_what_it_lacked(shell, "rm data/big")).exit_code == 0


@pytest.mark.parametrize("name", ["data/set/{}.bin", "data/set/{}/scan.bin"])
async def test_a_dataset_is_protected_by_one_mount(open_shell, project, name):
    shell, files = open_shell("bubblewrap"), [put(project / name.format(n)) for n in range(120)]
    for file in files:
        os.truncate(file, 26 << 20)
    ruled = [put(project / f"src/{n}.lock") for n in range(30)]  # small, as a deny rule names them
    shell.sandbox.surroundings.protected = lambda: files + ruled
    assert (await shell.run("grep -c /data/set /proc/self/mountinfo")).text == "1\n"
    assert (await shell.run("touch data/new src/new new")).exit_code == 0
    assert (await shell.run(f"rm {files[-1]} || rm {ruled[-1]} || mv data/set x")).exit_code

    line = f"touch data/set/notes && ! rm {files[0]} 2>/dev/null"
    assert (await with_what_it_lacked(shell, line)).exit_code == 0
    assert (await with_what_it_lacked(shell, f"rm {files[1]}")).exit_code == 0
    assert [file for file in files if not file.exists()] == [files[1]]


async def test_tmp_is_private_and_lasts(open_shell):
    shell, name = open_shell("bubblewrap"), f"/tmp/{os.urandom(8).hex()}"
    await shell.run(f"echo x > {name}")
    assert (await shell.run(f"cat {name}")).text == "x\n" and not os.path.exists(name)


async def test_file_tools_and_commands_mean_the_same_file_in_tmp(boxed):
    workspace, name = boxed.workspace, f"/tmp/{os.urandom(8).hex()}"
    assert workspace.is_temp(put(boxed.sandbox.locate(f"{name}.sh"), "echo hi"))
    line = f"sh {name}.sh > {name}.out && mkdir -p {name}/a && cp {name}.out {name}/a"
    assert (await boxed.run(line)).exit_code == 0
    for written in (f"{name}.out", f"{name}/a/{name[5:]}.out", f"$TMPDIR/{name[5:]}.out"):
        assert boxed.sandbox.locate(written).read_text() == "hi\n"
    assert (await boxed.run(f"sh {name}.sh", grants=Grants(unsandboxed=True))).text == "hi\n"
    removal = await boxed.run(f"rm {name}.out")
    assert removal.exit_code == 0 or "link into $TMPDIR" in removal.text
    await boxed.close()
    assert not glob.glob(f"{name}*")


async def test_what_the_user_names_in_tmp_is_the_real_one(boxed):
    file, other = (Path("/tmp", os.urandom(8).hex()) for _ in range(2))
    boxed.sandbox.mention(f"Save it to {file}.")
    boxed.sandbox.surroundings.bypassed = lambda: True
    assert boxed.sandbox.locate(str(other)) == other
    boxed.sandbox.surroundings.bypassed = lambda: False
    assert boxed.sandbox.locate(str(file)) == file
    try:
        assert "blocked" in (await boxed.run(line := f"echo x > {file}")).text
        assert not os.path.lexists(file)
        assert "blocked" not in (await boxed.run(line, grants=boxed.lacks(line))).text
        await boxed.close()
        assert file.read_text() == "x\n"
    finally:
        file.unlink(missing_ok=True)


async def test_a_copy_can_stand_at_the_originals_path(open_shell, project):
    make_repository(project)
    copy = put(places.data_dir() / "copy/sub/f").parent.parent
    shell = open_shell("bubblewrap", copy, mounted_at=project)
    assert (await shell.run(f"cd sub; pwd; echo x > {project}/new")).text == f"{project}/sub\n"
    assert shell.cwd == copy / "sub" and (await shell.run("ls")).text == "f\n"
    assert (copy / "new").exists() and not (project / "new").exists()


def test_a_bubblewrap_that_cannot_start_is_passed_over(project, monkeypatch):
    broken = put(project / "bwrap", "#!/bin/sh\necho 'bwrap: no user namespaces' >&2; exit 1\n")
    broken.chmod(0o755)
    monkeypatch.setattr(bubblewrap, "_program", lambda name: str(broken))
    sandbox = Sandbox(Workspace(project))
    assert sandbox.level != "bubblewrap" and "no user namespaces" in sandbox.skipped["bubblewrap"]


async def test_a_seatbelt_profile_takes_paths_as_parameters_and_denies_last(boxed, project):
    make_repository(project)
    _, profile, *parameters = seatbelt.arguments(boxed.sandbox.open().layout(Grants()))
    names = {path: name[2:] for name, _, path in (p.partition("=") for p in parameters[::-1])}
    assert str(project) not in profile and profile.count("(") == profile.count(")")
    allow = profile.index(f'file-write* (subpath (param "{names[str(project)]}"')
    sealed = names[str(project / ".git")]
    assert allow < profile.index(f'deny file-write* (subpath (param "{sealed}"')
