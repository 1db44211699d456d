"""Ordinary work inside the sandbox, with the real tools."""

import json
import os
import re
import shutil
import sys
import urllib.request
import zipfile
from pathlib import Path

import pytest
from support.shells import eventually, git, make_repository, serving

from finback.core.effects import Grants

GIT, NETWORK = Grants(git=True), Grants(network=True)
SERVER = f"{sys.executable} -m http.server 0 --bind 127.0.0.1"
RUSTUP = os.environ.get("RUSTUP_HOME") or str(Path.home() / ".rustup")


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


async def succeeds(shell, line, **options):
    result = await shell.run(line, **options)
    assert result.exit_code == 0, result.text
    return result.text


async def start_server(shell, **options):
    result = await shell.run(SERVER, timeout=0, **options)
    while not (port := re.search(r"port (\d+)", result.text)):
        assert result.job, result.text
        result = await shell.check(result.job, wait=0.2)
    return f"http://127.0.0.1:{port[1]}"


@needs("uv")
async def test_a_virtualenv_and_an_install_after_one_grant(boxed, home, project):
    (index := home / "index/tiny").mkdir(parents=True)
    with zipfile.ZipFile(index / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('tiny')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    await succeeds(boxed, f"uv venv -q -p {sys.executable} && source .venv/bin/activate")
    with serving(index.parent) as address:
        line = f"UV_HTTP_RETRIES=0 uv pip install --no-config --default-index {address} tiny"
        line = f"unset ${{!UV_INDEX@}} UV_EXTRA_INDEX_URL; {line}"
        assert "blocked network" in (await boxed.run(line)).text
        await succeeds(boxed, line, grants=boxed.needs[line])
    assert await succeeds(boxed, "python -m tiny") == "tiny\n"
    await succeeds(boxed, "deactivate")
    assert str(project) not in await succeeds(boxed, "echo $PATH $VIRTUAL_ENV")
    assert not (home / ".cache/uv").exists()


async def test_pytest_with_asyncio_processes_and_a_loopback_server(boxed, project):
    (project / "test_it.py").write_text("""
import asyncio, multiprocessing, pty, socket
def test_local(tmp_path):
    (tmp_path / "f").touch(), asyncio.run(asyncio.sleep(0)), multiprocessing.Lock(), pty.openpty()
def test_server():
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()
""")
    line = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q"
    if boxed.sandbox.level == "landlock":
        assert "1 failed, 1 passed" in (await boxed.run(line)).text
        assert boxed.needs[line] == NETWORK
    await succeeds(boxed, line, grants=boxed.needs.get(line, Grants()))


async def test_a_dev_server_answers_the_next_command_but_not_the_host(open_shell):
    shell = open_shell("bubblewrap")
    address = await start_server(shell)
    assert "Directory listing" in await succeeds(shell, f"curl -sS {address}")
    with pytest.raises(OSError):
        urllib.request.urlopen(address)


async def test_the_model_is_told_once_how_to_open_a_server_to_the_user(open_shell):
    shell, name = open_shell("bubblewrap"), "Only commands can reach port"
    texts = [(await shell.run(SERVER, timeout=0)).text]
    await eventually(shell.sandbox.open().private_ports)
    texts += [(await shell.run("true")).text for _ in range(2)]
    (told,) = (text for text in texts if name in text)
    comment = re.search(r"ends in: (.*)]", told)[1]
    assert shell.lacks(f"{SERVER} {comment}") == NETWORK and not shell.lacks(SERVER)


async def test_with_the_grant_a_dev_server_answers_the_users_browser(boxed):
    address = await start_server(boxed, grants=NETWORK)
    with urllib.request.urlopen(address) as page:
        assert page.status == 200
    await succeeds(boxed, f"curl -sS {address}", grants=NETWORK)


@needs("npm")
async def test_npm_scripts(boxed, project):
    script = "node -e \"require('child_process').execSync('echo built > out')\""
    (project / "package.json").write_text(json.dumps({"scripts": {"build": script}}))
    assert "warn" not in await succeeds(boxed, "npm --offline --no-update-notifier run build")
    assert (project / "out").read_text() == "built\n"


@needs("cargo")
async def test_cargo(boxed, monkeypatch):
    monkeypatch.setenv("RUSTUP_HOME", RUSTUP)
    line = "cargo init -q --vcs none --name hello && cargo run -q --offline"
    assert "Hello, world!" in await succeeds(boxed, line)


@needs("chromium")
async def test_headless_chromium(boxed, project):
    (project / "page.html").write_text("<script>document.write(6 * 7)</script>")
    line = "chromium --headless --no-sandbox --host-resolver-rules='MAP * ~NOTFOUND' --dump-dom"
    result = await boxed.run(f"{line} page.html")
    if boxed.sandbox.level == "landlock" and boxed.sandbox.open().backend.version < 9:
        assert result.exit_code == 0 or boxed.needs  # it has no Unix sockets
    else:
        assert "<body>42" in result.text and not boxed.needs


async def test_git_from_init_to_commit(boxed, project):
    await succeeds(boxed, "git init -q && echo a > a && git add a", grants=GIT)
    await succeeds(boxed, "git commit -qm one && git switch -qc next && git mv a b", grants=GIT)
    await succeeds(boxed, "git stash -q && git stash pop -q && git commit -qam two", grants=GIT)
    assert git(project, "log", "--format=%s") == "two\none\n"


@pytest.mark.parametrize("level", ["bubblewrap", "landlock"])
@pytest.mark.parametrize("place", ["linked", "project/sub"])
async def test_git_commit_where_the_git_folder_is_outside(open_shell, home, project, level, place):
    make_repository(project)
    git(project, "worktree", "add", "-q", "../linked")
    (project / "sub").mkdir()
    shell, line = open_shell(level, home / place), "echo b > b && git add b && git commit -qm two"
    assert (await shell.run(line)).exit_code and shell.needs[line] == GIT
    await succeeds(shell, line, grants=GIT)
    await shell.run(f"echo x > {project}/.git/hooks/pre-commit", grants=GIT)
    assert git(home / place, "log", "--format=%s") == "two\nfirst\n"
    assert not (project / ".git/hooks/pre-commit").exists()
