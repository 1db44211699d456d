import asyncio
import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support.listening import SAMPLE_SERVER, listening
from support.program import KEY, call, wait_for

from finback import Agent
from finback.agent.tool import ToolContext
from finback.core.errors import ConfigError, ToolError
from finback.extensions.mcp import Servers, connect
from finback.testing import Reply, ScriptedModel

SAMPLE = {"command": sys.executable, "args": [SAMPLE_SERVER]}
SILENT = {"command": "sleep", "args": [600]}


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


async def use(tools, wanted, /, **arguments):
    (tool,) = [tool for tool in tools if tool.name == f"mcp__s__{wanted}"]
    return await tool.run(tool.validate(arguments), ToolContext())


def use_tool(tool, /, **arguments):
    return call("use_tool", name=f"mcp__s__{tool}", arguments=arguments)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return bool(state) and not state.strip().startswith("Z")


async def test_a_library_agent_uses_a_current_server(monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
    entry = SAMPLE | {"env": {"PORT": 80, "GREETING": "${NOT_SET:-hello}"}}
    async with connect({"mcpServers": {"s": entry}}) as tools:
        model = ScriptedModel([Reply(calls=[("mcp__s__add", {"a": "40", "b": None})])])
        result = await Agent(tools=tools, model=model).run("Add.")
        assert result.history[2].text == "41"
        assert (await use(tools, "era")).text == "2026-07-28"
        names = ("PORT", "GREETING", "DEEPSEEK_API_KEY")
        assert [(await use(tools, "variable", name=n)).text for n in names] == [
            "80",
            "hello",
            "unset",
        ]
        assert (await use(tools, "a_b")).text == "underscore"
        assert len({tool.name for tool in tools if "a_b" in tool.name}) == 2
        with pytest.raises(ToolError, match="required"):
            await use(tools, "add")
        pids = (await use(tools, "family")).text.split()
    wait_for(lambda: not any(map(is_running, pids)))


async def test_an_older_server_that_crashes_on_the_newer_greeting():
    fragile = (
        'read -r first; case $first in *discover*) exit 1;; esac; { echo "$first"; cat; } | "$@"'
    )
    entry = {"command": "sh", "args": ["-c", fragile, "sh", sys.executable, SAMPLE_SERVER]}
    async with connect({"s": entry}) as tools:
        assert (await use(tools, "era")).text.startswith("2025-")


async def test_http_with_headers(monkeypatch):
    monkeypatch.setenv("TOKEN", "abc")
    with listening(sys.executable, SAMPLE_SERVER, "http", "{port}") as url:
        entry = {
            "type": "http",
            "url": f"{url}/mcp",
            "headers": {"Authorization": "Bearer ${TOKEN}"},
        }
        async with connect({"s": entry}) as tools:
            assert (await use(tools, "header")).text == "Bearer abc"


async def test_server_everything_on_stdio():
    async with connect({"s": {"command": program("mcp-server-everything")}}) as tools:
        assert "你好" * 100_000 in (await use(tools, "echo", message="你好" * 100_000)).text
        assert (await use(tools, "get-tiny-image")).images[0].data.startswith(b"\x89PNG")
        assert "](demo:" in (await use(tools, "get-resource-links")).text


@pytest.mark.parametrize(
    ("kind", "mode", "path"), [("http", "streamableHttp", "mcp"), ("sse", "sse", "sse")]
)
async def test_server_everything_over_http(kind, mode, path):
    with listening(program("mcp-server-everything"), mode) as url:
        async with connect({"s": {"type": kind, "url": f"{url}/{path}"}}) as tools:
            assert "42" in (await use(tools, "get-sum", a=40, b=2)).text


def test_the_git_server_through_the_command_line(finback, project):
    config = json.dumps({"mcpServers": {"s": {"command": program("mcp-server-git")}}})
    subprocess.run(["git", "init", "-q"], cwd=project.folder, check=True)
    project.write("new.txt", "")
    script = [call("more_tools", query="git status"), use_tool("git_status", repo_path=".")]
    finback("-p", "Go.", "--mcp-config", config, "--allowedTools", "mcp__s", script=script)
    assert "mcp__s__git_status" in project.results[0] and "new.txt" in project.results[1]


async def test_dead_and_slow_servers_are_named_and_hold_up_no_other(tmp_path):
    warnings = []
    servers = Servers(tmp_path, warnings.append)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        entries = {
            "s": SAMPLE | {"alwaysAllow": ["add"]},
            "slow": SILENT,
            "late": SILENT | {"startup_timeout_sec": 0.2},
            "missing": {"command": "no-such-program"},
            "dying": {"command": "sh", "args": ["-c", "echo no token >&2; exit 3"]},
            "closed": {"url": f"http://127.0.0.1:{closed.getsockname()[1]}/mcp"},
            "typo": {"command": "x", "args": "a b"},
            "off": {"command": "x", "disabled": True},
        }
        servers.add(entries, "a file")
        try:
            tools = await servers.tools(60, server_of="mcp__s__add")
            assert (await use(tools, "add", a=1)).text == "2"
            await servers.tools(1)
            problems = "\n".join(servers.problems())
            for cause in (
                "slow is still",
                "0.2 seconds",
                "no-such-program",
                "3. no token",
                "closed failed",
                "`args`",
            ):
                assert cause in problems
            assert len(servers.problems()) == 6 and "alwaysAllow" in warnings[0]
            with pytest.raises(ToolError, match="went away"):
                await asyncio.wait_for(use(tools, "crash"), 30)
            while servers.status()[0].state != "failed":
                await asyncio.sleep(0.01)
            assert "out of cheese" in servers.status()[0].error
            servers.retry()
            tools = await servers.tools(60, server_of="mcp__s__add")
            assert (await use(tools, "add", a=2)).text == "3"
        finally:
            await servers.close()


@pytest.mark.parametrize("kind", ["http", "sse"])
async def test_a_server_that_wants_a_login_says_so(kind):
    async def refuse(reader, writer):
        await reader.read(65536)
        writer.write(b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
        await writer.drain()
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as locked:
        url = f"http://127.0.0.1:{locked.sockets[0].getsockname()[1]}/mcp"
        with pytest.raises(ConfigError, match="asks for a login"):
            async with connect({"s": {"type": kind, "url": url}}):
                pass


async def test_sources_and_their_order(project):
    def named(*names):
        return {"mcpServers": dict.fromkeys(names, SILENT)}

    projects = {str(project.folder): named("local")}
    project.write("../.claude.json", json.dumps(named("user", "shared") | {"projects": projects}))
    project.write("../.codex/config.toml", '[mcp_servers.codex]\ncommand = "x"')
    project.write(".mcp.json", json.dumps(named("shared", "local", "theirs")))

    def origins(**options):
        status = project.open(**options).agent.extensions.mcp.status()
        return {server.name: Path(server.origin).name for server in status}

    own = {"codex": "config.toml"} | dict.fromkeys(("user", "shared", "local"), ".claude.json")
    assert origins() == own
    assert origins(trust=True) == own | dict.fromkeys(("shared", "theirs"), ".mcp.json")


def test_a_silent_server_or_a_broken_file_holds_up_no_answer(finback, project):
    project.write("../.claude.json", json.dumps({"mcpServers": {"s": SILENT}}))
    project.write(".mcp.json", '{\n"mcpServers": {,}\n}')
    done = finback("-p", "Hi.", script=["Hello."])
    assert (done.returncode, done.stdout) == (0, "Hello.\n")
    assert ".mcp.json" in done.stderr and "line 2" in done.stderr


def test_servers_die_with_us_even_after_kill_9(finback, project):
    project.write(".mcp.json", json.dumps({"mcpServers": {"s": SAMPLE}}))
    flags = ("--trust", "--allowedTools", "mcp__s")
    with finback.start(
        "-p", "Go.", *flags, script=[use_tool("family"), use_tool("hang")]
    ) as running:
        wait_for(lambda: project.results)
        pids = project.results[0].split()
        assert len(pids) == 2 and all(map(is_running, pids))
        running.kill()
    wait_for(lambda: not any(map(is_running, pids)))


async def test_trust_covers_a_servers_script_and_codexs_project_file(project):
    def names():
        session = project.open()
        session.setup.grant_trust()
        return [server.name for server in session.agent.extensions.mcp.status()]

    project.write(".codex/config.toml", '[mcp_servers.s]\ncommand = "node"\nargs = ["server.js"]')
    project.write("server.js", "// first")
    assert [names(), names(), names()] == [[], [], ["s"]]
    project.write("server.js", "// pulled")
    assert names() == []


async def test_tokens_in_headers_and_addresses_are_masked(project):
    tokens = [f"tok{n}a1b2c3d4e5f6a7b8c9" for n in range(3)]
    headers = {"Authorization": f"Bearer {tokens[0]}", "X-Api-Key": tokens[1]}
    entry = {"url": f"http://127.0.0.1/mcp?apiKey={tokens[2]}", "headers": headers}
    project.write("../.claude.json", json.dumps({"mcpServers": {"s": entry}}))
    assert "a1b2" not in project.open().chat.clean(" ".join(tokens))


def test_servers_connect_again_in_a_new_event_loop(tmp_path):
    async def add():
        return (await use(await servers.tools(60), "add", a=2)).text

    servers = Servers(tmp_path)
    servers.add({"s": SAMPLE})
    assert [asyncio.run(add()), asyncio.run(add())] == ["3", "3"]


@pytest.mark.parametrize("first", [[], [call("subagent", prompt="Go.", agent="write")]])
def test_a_server_called_from_a_copy_leaves_the_original_alone(finback, project, first):
    subprocess.run(["git", "init", "-q", project.folder], check=True)
    folder = str(project.write("new", "").parent)
    entry = {"command": program("mcp-server-git"), "args": ["--repository", folder]}
    project.write("../.claude.json", json.dumps({"mcpServers": {"s": entry}}))
    project.write("t.jsonl", '{"prompt": "Go."}')
    script = [*first, use_tool("git_add", repo_path=folder, files=["new"]), "Done."]
    finback("batch", "t.jsonl", "--allowedTools", "mcp__s", script=script)
    assert "staged" in project.results[0] and not (project.folder / ".git/index").exists()


async def test_a_project_server_that_the_user_turned_off_stays_off(project):
    project.write(".mcp.json", json.dumps({"mcpServers": {"on": SILENT, "off": SILENT}}))
    project.write(".claude/settings.local.json", '{"disabledMcpjsonServers": ["off"]}')
    status = project.open(trust=True).agent.extensions.mcp.status()
    assert [server.name for server in status] == ["on"]


CARELESS_SERVER = """
import json, sys
tools = [{"name": "empty", "inputSchema": {}}, {"name": "missing"}]
for line in sys.stdin:
    asked = json.loads(line)
    sent = json.dumps(asked.get("params", {}).get("arguments"))
    result = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "s", "version": "1"},
        },
        "tools/list": {"tools": tools},
        "tools/call": {"content": [{"type": "text", "text": sent}]},
    }.get(asked["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"""


async def test_a_tool_with_an_empty_schema_or_none_works(tmp_path):
    (tmp_path / "server.py").write_text(CARELESS_SERVER)
    entry = {"command": sys.executable, "args": [str(tmp_path / "server.py")]}
    async with connect({"s": entry}) as tools:
        assert (await use(tools, "empty", a=None)).text == '{"a": null}'
        assert (await use(tools, "missing")).text == "{}"


async def test_a_result_that_ends_in_half_an_emoji_arrives(tmp_path):
    cutting = CARELESS_SERVER.replace('"text": sent', r'"text": "cut \ud83d"')
    (tmp_path / "server.py").write_text(cutting)
    entry = {"command": sys.executable, "args": [str(tmp_path / "server.py")]}
    async with connect({"s": entry}) as tools:
        assert (await asyncio.wait_for(use(tools, "empty"), 20)).text == "cut ?"


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.01)


async def test_a_current_server_is_asked_to_tell_of_new_tools(tmp_path):
    servers = Servers(tmp_path)
    servers.add({"s": SAMPLE})
    try:
        before = await servers.tools(60)
        await use(before, "grow")
        await until(lambda: servers.status()[0].tools > len(before))
        assert (await use(await servers.tools(60), "grown")).text == "new"
    finally:
        await servers.close()


async def test_a_remote_server_that_went_away_shows_as_failed(tmp_path):
    servers = Servers(tmp_path)
    with listening(sys.executable, SAMPLE_SERVER, "sse", "{port}") as url:
        servers.add({"s": {"type": "sse", "url": f"{url}/sse"}})
        try:
            with pytest.raises(ToolError, match="went away"):
                await use(await servers.tools(60), "crash")
            await until(lambda: servers.status()[0].state == "failed")
        finally:
            await servers.close()
