"""The library as a program around it uses it."""

import asyncio
import os
import subprocess
import sys

import pytest
from support.asking import ask, model_at, only, question
from support.program import call

from finback import Agent, Image, errors, events
from finback.testing import Reply

SLOW = Reply("word " * 200, tokens_per_second=100)


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_conversation_goes_on_after_a_break_out_of_its_stream(server, streamed):
    server.play([SLOW, "Second."])
    chat = Agent(base_url=server.url).conversation()
    async for event in chat.stream("One."):
        if isinstance(event, events.TextDelta):
            break
    if streamed:
        seen = [event async for event in chat.stream("Two.")]
        assert [ended.text for ended in only(events.TurnEnded, seen)] == ["Second."]
    else:
        assert (await chat.run("Two.")).text == "Second."


async def test_a_stream_that_is_still_held_is_not_cancelled_by_another_turn(server):
    server.play([Reply("Whole.", delay=0.2)])
    chat = Agent(base_url=server.url).conversation()
    stream = chat.stream("One.")
    await anext(stream)
    with pytest.raises(errors.ConfigError, match="middle of a turn"):
        await chat.run("Two.")
    assert only(events.TurnEnded, [event async for event in stream])[0].text == "Whole."


async def test_a_key_that_is_set_after_the_agent_is_defined_is_masked(server, monkeypatch):
    def settings() -> str:
        return os.environ["DEEPSEEK_API_KEY"]

    agent = Agent(tools=[settings])
    monkeypatch.setenv("DEEPSEEK_BASE_URL", server.url)
    monkeypatch.setenv("DEEPSEEK_API_KEY", "sk-0123456789abcdef0123")
    server.play([call("settings")])
    await agent.run("Go.")
    assert "0123456789abcdef" not in server.exchanges[1].prompt


async def test_another_models_prices_and_limits_can_be_given(server):
    spec = {"usd": [1, 1, 1], "images": True, "context_window": 200_000}
    agent = Agent(base_url=server.url, model="qwen3", model_spec=spec, max_budget_usd=1)
    result = await agent.run("Go.", images=[Image("image/png", b"x")])
    assert result.usage.usd > 0 and agent.model.context_window == 200_000
    assert "image_url" in server.exchanges[0].body["messages"][0]["content"][1]


@pytest.mark.parametrize("protocol", ["chat", "messages"])
async def test_arguments_that_were_forgiven_go_back_as_they_were_run(server, protocol):
    def write(text: str) -> str:
        return "Written."

    server.play([Reply(calls=[("write", '{"text": "one\ntwo"} thanks')])])
    await Agent(base_url=server.url, tools=[write], protocol=protocol).run("Go.")
    assert server.exchanges[1].results == ["Written."]
    assert 'name="text" string="true">one\ntwo<' in server.exchanges[1].prompt


async def test_a_turn_that_is_cancelled_is_billed(server):
    server.play([SLOW])
    chat = Agent(base_url=server.url).conversation()
    chat.listeners.append(lambda event: isinstance(event, events.TextDelta) and chat.cancel())
    result = await chat.run("x" * 9000)
    assert result.state == "cancelled" and result.usage.miss > 2500


def test_a_wrong_option_fails_where_it_is_written():
    with pytest.raises(errors.ConfigError, match="effort"):
        Agent(effort="medium")


@pytest.mark.parametrize("protocol", ["chat", "messages"])
async def test_a_broken_reply_is_billed_for_input_and_output(server, protocol):
    server.play([Reply("word " * 200 + "ZZZZZZZZ", cut_at="ZZZZ")])
    (retry,) = only(events.Retrying, await ask(server, question("x" * 9000), protocol=protocol))
    assert retry.usage.miss > 2500 and retry.usage.output > 250


async def test_a_cancelled_reply_is_billed_with_earlier_messages_as_cache_hits(server):
    model, prompt = model_at(server.url), question("x" * 9000)
    prompt.messages += [(await ask(server, prompt))[-1].message, *question("More.").messages]
    server.play([SLOW])
    with pytest.raises(asyncio.CancelledError) as cancelled:
        async for _ in model.stream(prompt):
            asyncio.current_task().cancel()
    asyncio.current_task().uncancel()
    usage = cancelled.value.usage
    assert usage.hit > 2500 > 100 > usage.miss and usage.usd > 0


def run_python(server, code, **variables):
    start = f"import os, finback\nagent = finback.Agent(base_url={server.url!r})\n"
    done = subprocess.run(
        [sys.executable, "-c", start + code],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=60,
    )
    return done.stdout + done.stderr


def test_another_programs_telemetry_settings_do_no_harm(server):
    code = "print(agent.run_sync('Go.').text, os.environ['OTEL_PROPAGATORS'])"
    assert run_python(server, code, OTEL_PROPAGATORS="tracecontext,b3") == "Done. tracecontext,b3\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only there is fork ever the default")
def test_a_forked_process_makes_requests_on_a_connection_of_its_own(server):
    code = "agent.run_sync('Go.')\nos.fork() and os.wait()\nprint(agent.run_sync('Go.').text)"
    assert run_python(server, code, PYTHONWARNINGS="ignore") == "Done.\nDone.\n"
    assert len(server.connections) == 2
