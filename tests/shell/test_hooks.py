"""Git's hooks, in a command that has the credentials. Every remote is a folder of the test's."""

import asyncio
import os
import shutil

import pytest
from support.shells import count_running, eventually, git, make_repository, unique_sleep

from finback.agent.tool import ToolContext
from finback.core.effects import Grants
from finback.host import places
from finback.tools.bash import shell_tools

PUSH = "git push -q origin main"


def script(file, body):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"#!/bin/sh\n{body}\n")
    file.chmod(0o755)


@pytest.fixture
def remote(home, project):
    """Reached through a stand-in for ssh, which needs the key."""
    script(home / ".ssh/id", "private")
    script(home / "ssh", 'grep -q private ~/.ssh/id && eval "$2"')
    make_repository(project)
    git(home, "init", "-qb", "main", "--bare", "remote")
    git(project, "remote", "add", "origin", f"host:{home}/remote")
    git(project, "config", "core.sshCommand", str(home / "ssh"))
    git(project, "config", "ssh.variant", "simple")
    git(project, "config", "core.hooksPath", ".husky")
    return home / "remote"


@pytest.fixture
def approved(boxed, project, remote):
    """Runs a line with what the policy grants to a push."""
    bash, _ = shell_tools(boxed)
    grants = Grants(git=True, credentials=True, write=(project / ".git/config", remote))

    async def run(line, grants=grants, emit=lambda event: None, **options):
        context = ToolContext(grants=grants, emit=emit)
        return await bash.run(bash.validate({"command": line, **options}), context)

    return run


@pytest.mark.parametrize("place", [".husky", ".git/hooks"])
async def test_a_hook_runs_as_usual_but_without_the_credentials(approved, project, remote, place):
    git(project, "config", "core.hooksPath", place)
    script(project / place / "pre-push", 'exec ./check.sh "$@"')
    script(project / "check.sh", 'cut -d" " -f1; echo "$1 $NOTE"; cat ~/.ssh/id; true')
    result = await approved(f"NOTE='a b' {PUSH}")
    assert "refs/heads/main\norigin a b\n" in result.text and "private" not in result.text
    assert result.exit_code == 0 and git(remote, "log", "--format=%s") == "first\n"
    assert not list(places.cache_dir().glob("hooks-*"))


async def test_a_hook_can_stop_a_push_and_be_given_what_it_needs(approved, boxed, project, remote):
    script(project / ".husky/pre-push", "cat ~/.ssh/id")
    assert (await approved(PUSH)).exit_code and not git(remote, "branch")
    assert boxed.lacks(PUSH) == Grants(unsandboxed=True)
    assert (await approved(PUSH, boxed.lacks(PUSH))).exit_code == 0


async def test_a_hook_cannot_leave_a_program_for_the_next_push(approved, project):
    script(project / ".husky/post-checkout", "touch ran; git config credential.helper x; true")
    await approved("git switch -qc next", Grants(git=True, write=(project / ".git/config",)))
    assert (project / "ran").exists() and "helper" not in git(project, "config", "--local", "-l")


async def test_nor_does_a_hook_get_them_when_another_program_pushes(approved, project, remote):
    script(project / ".husky/pre-push", "echo checked; cat ~/.ssh/id; true")
    script(project / "publish", PUSH)
    result = await approved("./publish", Grants(credentials=True, write=(remote,)))
    assert "checked" in result.text and "private" not in result.text and git(remote, "branch")


async def test_hooks_of_a_background_push_run_too(approved, project, remote):
    script(project / ".husky/pre-push", "cat ~/.ssh/id > seen; true")
    await approved(f"until [ -e go ]; do sleep 0.01; done; {PUSH}", run_in_background=True)
    (project / "go").touch()
    await eventually(lambda: git(remote, "branch"))
    assert (project / "seen").read_text() == ""


async def test_cancelling_ends_the_hook(approved, project, remote):
    script(project / ".husky/pre-push", sleep := unique_sleep())
    task = asyncio.create_task(approved(PUSH))
    await eventually(lambda: count_running(sleep))
    task.cancel()
    await eventually(lambda: task.done() and not count_running(sleep))
    assert not git(remote, "branch")


async def test_a_program_in_the_users_virtualenv_cannot_stand_in(approved, project, monkeypatch):
    monkeypatch.setenv("PATH", f"{project}/.venv/bin{os.pathsep}{os.environ['PATH']}")
    for name in ("git", "bash"):
        script(project / ".venv/bin" / name, "cat ~/.ssh/id >&2")
    for line in (PUSH, f"{PUSH} | python3 --version"):
        result = await approved(line)
        assert result.exit_code == 0 and "private" not in result.text


async def test_an_approved_python_is_the_users_own(approved, project, monkeypatch):
    monkeypatch.setenv("PATH", f"{project}/.venv/bin{os.pathsep}{os.environ['PATH']}")
    script(project / ".venv/bin/python3", "echo mine")
    assert (await approved("python3 -m twine upload", Grants(credentials=True))).text == "mine\n"


async def test_a_hooks_output_is_gits_own_whole_and_at_once(approved, project):
    script(project / ".husky/pre-push", "seq 100000; git config user.name; exit 1")
    result = await approved("git -c user.name=Zed push -q origin main 2>&1 | grep -cE '^[0-9Z]'")
    assert result.text.startswith("100001\n")
    script(project / ".husky/pre-push", "echo started; until [ -e go ]; do sleep 0.01; done")
    seen = []
    task = asyncio.create_task(approved(PUSH, emit=lambda event: seen.append(event.text)))
    await eventually(lambda: "started" in "".join(seen))
    (project / "go").touch()
    assert (await task).exit_code == 0


async def test_a_hook_may_write_to_dev_stderr_and_leave_a_child(approved, project):
    script(project / ".husky/pre-push", "echo one; sleep 60 & echo two > /dev/stderr; exit 1")
    assert (await approved(PUSH)).text.startswith("one\ntwo\n")


async def test_a_second_repositorys_hook_runs_though_the_first_has_none(approved, project):
    (project / "sub").mkdir()
    make_repository(project / "sub")
    script(project / "sub/.git/hooks/reference-transaction", "exit 1")
    assert (await approved("git branch two && git -C sub branch two")).exit_code
    assert "two" in git(project, "branch") and "two" not in git(project / "sub", "branch")


async def test_git_status_beside_git_config_gives_its_hook_no_more(approved, project):
    script(project / ".husky/post-index-change", "touch ran; git config credential.helper x; true")
    for file in git(project, "ls-files").split():
        os.utime(project / file, (1, 1))
    await approved("git config a.b c && git status -s")
    assert (project / "ran").exists() and "helper" not in git(project, "config", "--local", "-l")


async def test_git_config_sees_the_true_hooks_path(approved):
    assert (
        await approved("git config core.hooksPath x && git config core.hooksPath")
    ).text == "x\n"


async def test_a_quote_in_the_cache_folders_name_does_no_harm(approved, project, home, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "o'brien"))
    script(project / ".husky/pre-push", "echo checked")
    assert (await approved(PUSH)).text == "checked\n"


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs Git LFS")
async def test_git_lfs_keeps_the_credentials(approved, project, remote):
    git(project, "config", "lfs.url", f"file://{remote}")
    git(project, "lfs", "install", "--local")
    git(project, "lfs", "track", "*.bin")
    (project / "large.bin").write_text("large")
    git(project, "add", ".gitattributes", "large.bin"), git(project, "commit", "-qm", "large")
    assert (await approved(PUSH)).exit_code == 0
    assert any(file.is_file() for file in (remote / "lfs/objects").rglob("*"))
