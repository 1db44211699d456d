import json
import subprocess
import sys

import pytest
from support.listening import SAMPLE_SERVER
from support.program import call

from finback import Agent, coding_agent, tool
from finback.testing import ScriptedModel
from finback.tools.more import reaching_tools


def use(name, **arguments):
    return call("use_tool", name=name, arguments=arguments)


def test_deferred_tools_are_found_and_run_without_changing_the_prompts_start(finback):
    script = [call("more_tools", query="calculator"), use("calculator", expression="6*7")]
    finback("-p", "Go.", script=[*script, use("calculator"), use("calculatr")])
    listing, answer, missing, unknown = finback.results
    assert '"expression"' in listing and "recall" in listing
    assert answer == "42"
    assert "required" in missing and "calculator" in unknown
    first, *_, last = finback.server.exchanges
    assert last.prompt.startswith(first.prompt) and "calculator" not in first.tools


def test_mcp_tools_are_reached_and_a_dead_server_is_named(finback, home):
    (home / "s.py").write_text(
        "from mcp.server import MCPServer\napp = MCPServer('s')\n"
        "@app.tool()\ndef double(n: int) -> int:\n    return 2 * n\napp.run()"
    )
    servers = {"s": {"command": sys.executable, "args": [str(home / "s.py")]}}
    config = json.dumps({"mcpServers": servers | {"dead": {"command": "no-such-program"}}})
    script = [call("more_tools", query="double"), use("mcp__s__double", n=21)]
    finback("-p", "Go.", "--mcp-config", config, "--allowedTools", "mcp__s", script=script)
    listing, answer = finback.results
    assert listing.startswith("mcp__s__double") and "dead failed" in listing and "42" in answer


def with_servers(tools, *others):
    servers = {
        "s": {"command": sys.executable, "args": [SAMPLE_SERVER]},
        "silent": {"command": "sleep", "args": [600]},
        "dead": {"command": "no-such-program"},
    }
    config = json.dumps({"mcpServers": servers})
    return ["--tools", tools, "--allowedTools", "mcp__s", "--mcp-config", config, *others]


def test_named_mcp_tools_are_offered_directly_and_kept_on_resume(finback):
    script = [call("mcp__s__add", a=4, b=4), use("get_time"), call("mcp__s__era")]
    finback("-p", "Go.", *with_servers("read,mcp__s__add,mcp__s__vari*"), script=script)
    first = finback.server.exchanges[0]
    assert list(first.tools) == ["read", "mcp__s__add", "mcp__s__variable"]
    assert finback.results[0] == "8" and all("no tool" in r for r in finback.results[1:])
    assert "through" not in finback.results[1]
    finback("-p", "On.", *with_servers("mcp__s", "-c"), script=[call("mcp__s__add", a="1")])
    assert finback.server.exchanges[-1].prompt.startswith(first.prompt)
    assert finback.results[-1] == "2"
    finback("-p", "On.", "-c", script=[call("mcp__s__add", a=1)])
    assert "not available any more" in finback.results[-1]


@pytest.mark.parametrize("more", [(), ("--attempts", 2, "--until", "true")])
def test_a_named_server_offers_all_of_its_tools(finback, more):
    def add_once(exchange):
        return "Done." if exchange.results else call("mcp__s__add", a=2)

    assert finback("-p", "Go.", *with_servers("mcp__s", *more), script=add_once).returncode == 0
    assert {"mcp__s__add", "mcp__s__era"} < set(finback.server.exchanges[0].tools)
    assert set(finback.results) == {"3"}


@pytest.mark.parametrize(
    ("name", "cause"),
    [("mcp__dead", "no-such-program"), ("mcp__s__ad", "mcp__s__add"), ("mcp__t", "mcp__s__*")],
)
def test_a_named_mcp_tool_that_is_missing_is_bad_usage(finback, name, cause):
    done = finback("-p", "Go.", *with_servers(name))
    assert (done.returncode, finback.server.exchanges) == (2, []) and cause in done.stderr


def test_the_policy_judges_the_real_tool(finback):
    finback("-p", "Go.", "--disallowedTools", "get_time", script=[use("get_time")])
    assert finback.results[0].startswith("Denied")


def test_any_built_in_tool_can_be_offered_directly(finback):
    finback(
        "-p", "Go.", "--tools", "calculator,recall", script=[call("calculator", expression="1+1")]
    )
    assert list(finback.server.exchanges[0].tools) == ["calculator", "recall"]
    assert finback.results == ["2"]
    assert finback("-p", "Go.", "--tools", "abacus").returncode == 2
    assert "no MCP server" in finback("-p", "Go.", "--tools", "mcp__git").stderr


def test_web_tools_need_deepseeks_credentials_and_their_fees_are_billed(finback):
    def cost(*script):
        done = finback("-p", "Go.", "--output-format", "json", script=script)
        return json.loads(done.stdout)["total_cost_usd"]

    assert cost(call("web_search", query="whales")) > cost(call("glob", pattern="*")) + 0.0001
    finback.env = {"LLM_BASE_URL": finback.server.url, "LLM_MODEL_ID": "deepseek-flash"}
    cost()
    assert not {"web_search", "ask_user"} & set(finback.server.exchanges[-1].tools)
    assert "web_fetch" not in coding_agent(finback.folder, model=ScriptedModel()).tools


async def test_ask_user_brings_back_the_answer():
    from finback.tools.ask import ask_tool

    async def ask(question, options):
        return options[1]

    model = ScriptedModel([call("ask_user", question="Which?", options=["a", "b"])])
    await Agent(model=model, tools=[ask_tool(ask)]).run("Go.")
    assert model.prompts[-1].messages[-1].text == "b"


async def test_a_long_catalog_gives_a_short_answer():
    many = [tool(lambda: 1, name=f"mcp__s__tool{n}", description="A tool.") for n in range(900)]

    async def catalog(name):
        return many, ["Server b failed."]

    listing = await reaching_tools(catalog, "")[0]("mcp__s__tool777")
    assert listing.startswith("mcp__s__tool777:") and listing.endswith("Server b failed.")
    assert len(listing) < 5000


def test_what_is_rarely_needed_is_not_imported_at_the_start(finback):
    code = (
        "import sys, finback; finback.coding_agent('.', base_url='http://127.0.0.1:9', model='m');"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=finback.folder, text=True)
    late = {"finback.agent.summary", "finback.store.search", "finback.tools.weather", "filelock"}
    assert not late & set(loaded.split())


def test_use_tool_in_a_resumed_conversation_reaches_only_what_tools_names(finback):
    finback("-p", "Go.")
    uses = [call("use_tool", name=name, arguments={}) for name in ("get_time", "calculator")]
    finback("-p", "Go.", "-c", "--tools", "read,calculator", script=uses)
    assert "reaches no tool" in finback.results[-2] and "`expression`" in finback.results[-1]
