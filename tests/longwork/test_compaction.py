import json
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.long_task import SUMMARY, long_task, wants_summary
from support.program import bash, call

from finback import Agent, tool
from finback.agent.compaction import Compaction
from finback.agent.gauge import context_tokens
from finback.agent.keeping import fit_for_summary, split
from finback.agent.limits import Limits
from finback.core.errors import ContentFiltered, FinbackError
from finback.core.events import Rewritten
from finback.core.history import mended
from finback.core.messages import (
    AssistantMessage,
    Image,
    Prompt,
    ToolCall,
    ToolResult,
    UserMessage,
    note,
)
from finback.core.tokens import size
from finback.testing import Reply


@tool
async def page(number: int, words: int) -> str:
    """A page."""
    return f"page {number} " + "word " * words


def reading(steps, words, **options):
    return long_task(steps, lambda n: call("page", number=n, words=words), **options)


def chat_with(server, script, window, known=True, **options):
    server.context = window
    server.play(script)
    agent = Agent(
        tools=[page],
        base_url=server.url,
        model="deepseek-flash",
        max_steps=None,
        hooks=[Compaction()],
        **options,
    )
    if known:
        agent.model.context_window = window
    return agent.conversation()


def summaries(server):
    return [exchange for exchange in server.exchanges if wants_summary(exchange)]


async def test_a_thousand_steps_fit_a_small_window_and_stay_in_the_cache(server):
    chat = chat_with(server, reading(1000, 200), 64_000)
    result = await chat.run("Keep the lantern lit.")
    assert (result.text, result.steps) == ("Finished.", 1001)
    assert not any(exchange.rejected for exchange in server.exchanges)
    assert "Keep the lantern lit." in server.exchanges[-1].prompt
    assert result.usage.hit / result.usage.input > 0.9
    assert result.usage.input == sum(exchange.tokens for exchange in server.exchanges)
    assert all(e.hit > 0.95 * e.tokens for e in summaries(server))
    assert len(chat.history) < 300


@pytest.mark.parametrize("protocol", ["chat", "messages"])
@pytest.mark.parametrize(("window", "words"), [(4000, 100), (4000, 15_000), (30_000, 15_000)])
async def test_the_window_is_learned_from_the_overflow(server, window, words, protocol):
    steps = 30 if words == 100 else 5
    chat = chat_with(server, reading(steps, words), window, known=False, protocol=protocol)
    assert (await chat.run("Keep the lantern lit.")).text == "Finished."
    assert chat.agent.model.context_window == window
    assert sum(bool(exchange.rejected) for exchange in server.exchanges) <= 3
    last = server.exchanges[-1].prompt
    assert "lantern" in last and SUMMARY in last and f"page {steps - 1}" in last


async def test_the_summary_after_an_overflow_is_read_from_the_cache(server):
    await chat_with(server, reading(120, 400), 64_000, known=False).run("Go.")
    [summary] = summaries(server)
    assert summary.hit > 0.95 * summary.tokens


async def test_a_server_that_names_no_window(server):
    script = reading(40, 400)

    def reply(exchange):
        return (
            Reply("prompt is too long", status=400) if exchange.tokens > 8000 else script(exchange)
        )

    chat = chat_with(server, reply, 1_000_000)
    assert (await chat.run("Go.")).text == "Finished."
    assert 4000 < chat.agent.model.context_window <= 8000


async def test_too_many_bytes_cost_the_images_and_not_the_window(server):
    chat = chat_with(server, [Reply("Request Entity Too Large", status=413)], 1_000_000)
    result = await chat.turn(UserMessage("Look.", (Image("image/png", b"x"),)))
    assert (result.text, chat.agent.model.context_window) == ("Done.", 1_000_000)
    assert chat.history[0].images == () and "left out" in chat.history[0].text


async def test_text_that_is_denser_than_the_estimate(server):
    server.count_tokens = len
    chat = chat_with(server, reading(12, 1500), 12_000)
    assert (await chat.run("Go.")).text == "Finished."


async def test_a_window_of_a_million(server):
    chat = chat_with(server, reading(31, 19_000), 1_000_000)
    await chat.run("Go.")
    assert len(summaries(server)) == 1 and server.exchanges[-1].tokens < 150_000


@pytest.mark.parametrize(
    "bad", [call("page", number=0, words=1), Reply("Half a", finish="length"), Reply("")]
)
async def test_a_bad_summary_keeps_the_history_and_stops_with_the_cause(server, bad):
    chat = chat_with(server, reading(99, 200, summary=bad), 8000)
    with pytest.raises(FinbackError, match="no usable summary"):
        await chat.run("Go.")
    assert chat.history[2].text.startswith("page 0") and len(summaries(server)) <= 16
    assert not any("summary" in message.text or "Half" in message.text for message in chat.history)


async def test_what_cannot_fit_is_named_and_no_summary_is_paid_for(server):
    chat = chat_with(server, [], 4000, known=False, instructions="rule " * 3000)
    with pytest.raises(FinbackError, match="system prompt"):
        await chat.run("Go.")
    chat = chat_with(server, [], 4000, known=False)
    with pytest.raises(FinbackError, match="your last message"):
        await chat.run("paste " * 3000)
    assert summaries(server) == []
    assert (await chat.run("Never mind.")).text == "Done."


async def test_on_demand_it_starts_no_turn_and_is_billed(server):
    chat = chat_with(server, reading(20, 300), 64_000)
    hooks, events = chat.agent.hooks[0], []
    assert len(set(await hooks.compact(chat))) == 1
    await chat.run("First words.")
    await chat.run("Second words.")
    spent, requests = chat.usage, len(server.exchanges)
    chat.listeners.append(events.append)
    before, after = await hooks.compact(chat, "mind the lantern")
    assert after < before / 3 and len(server.exchanges) == requests + 1
    assert "mind the lantern" in server.exchanges[-1].prompt
    assert chat.usage == spent + next(e.usage for e in events if isinstance(e, Rewritten)) != spent
    said = [m.text for m in chat.history if isinstance(m, UserMessage) and not m.note]
    assert said == ["First words.", "Second words."]
    assert chat.history[-1] == AssistantMessage("Finished.", "Next step.")


@pytest.mark.parametrize("window", [4000, 12_000])
def test_the_program_restates_instructions_todos_jobs_and_the_check(finback, window):
    finback.server.context = window
    (finback.folder / "AGENTS.md").write_text("Use tabs.\n" + "A long rule of the house.\n" * 600)
    opening = [
        call("todo_write", todos=[{"content": "paint the fence", "status": "pending"}]),
        call("bash", command="sleep 98", run_in_background=True),
    ]
    script = long_task(14, lambda n: opening[n] if n < 2 else bash(f"seq {n} 900"))
    done = finback("-p", "Keep the lantern lit.", "--until", "test -d .", script=script)
    assert done.returncode == 0, done.stderr
    finback("-p", "-c", "Go on.", script=long_task(0, None))
    last = finback.server.exchanges[-1].prompt
    for kept in (
        "lantern",
        "Use tabs.",
        "paint the fence",
        "job 1: sleep 98",
        "test -d .",
        SUMMARY,
    ):
        assert kept in last
    assert last.count("Folder: ") == last.count(SUMMARY) == 1


def test_plan_mode_holds_and_hooks_hear_of_it(finback, home):
    finback.server.context = 8000
    (home / ".claude").mkdir()
    hook = [{"hooks": [{"type": "command", "command": f"cat >> {home}/heard"}]}]
    settings = {"hooks": {"PreCompact": hook, "PostCompact": hook}}
    (home / ".claude/settings.json").write_text(json.dumps(settings))
    script = long_task(8, lambda n: bash(f"seq {n} 1200"))
    finback("-p", "Plan.", "--permission-mode", "plan", script=script)
    assert "Plan mode: nothing" in finback.server.exchanges[-1].prompt
    assert all(word in (home / "heard").read_text() for word in ("PreCompact", SUMMARY))


@st.composite
def histories(draw):
    lengths = st.sampled_from([1, 30, 400, 9000])
    messages = [note("folder", "here"), UserMessage("first " + "x" * draw(lengths))]
    for n in range(draw(st.integers(1, 12))):
        arguments = json.dumps({"a": "y" * draw(lengths)})
        calls = tuple(ToolCall(f"{n}.{k}", "t", arguments) for k in range(draw(st.integers(0, 3))))
        messages.append(AssistantMessage("said", "z" * draw(lengths), calls))
        messages += [ToolResult(c.id, "中" * draw(lengths)) for c in calls]
        messages += draw(
            st.lists(st.sampled_from([UserMessage("w" * 99), note("x", "y")]), max_size=1)
        )
    return messages


@given(histories(), st.integers(400, 20_000))
def test_whatever_is_kept_or_sent_is_valid_and_within_its_budget(messages, room):
    head, tail = split(messages, room)
    assert mended(head + tail) == head + tail and head[1].text.startswith("first")
    assert all(m in messages for m in tail if isinstance(m, AssistantMessage))
    assert size(head + tail) <= 0.85 * room + 70
    sent = fit_for_summary(messages, room, len(tail))
    assert mended(sent) == sent and size(sent) <= room


async def test_a_model_without_tool_calling(server):
    def act(action, **given):
        return json.dumps({"action": action, **given})

    steps = long_task(
        20,
        lambda n: act("page", input={"number": n, "words": 200}),
        act("final_answer", answer="Sum."),
    )

    def reply(exchange):
        step = steps(exchange)
        return step if isinstance(step, str) else act("final_answer", answer="Finished.")

    assert (await chat_with(server, reply, 4000, protocol="json").run("Go.")).text == "Finished."
    assert "Sum." in server.exchanges[-1].prompt


def filling(steps=8):
    return long_task(steps, lambda n: bash(f"seq {n} 1200"))


def test_the_check_and_the_schema_last_for_their_turn_and_no_longer(finback):
    finback.server.context = 9000
    demands = ["--until", "test -d .", "--json-schema", '{"title": "Verdict"}']
    finback("-p", "One.", *demands, script=filling())
    last = finback.server.exchanges[-1].prompt
    assert SUMMARY in last and last.count("Verdict") == last.count("test -d .") == 1
    finback("-p", "-c", "Two.", script=filling())
    last = finback.server.exchanges[-1].prompt
    assert "Verdict" not in last and "test -d ." not in last


def test_a_review_keeps_its_subject_even_if_the_diff_alone_overflows(finback):
    finback.server.context = 9000
    subprocess.run(["git", "init", "-q"], cwd=finback.folder, check=True)
    (finback.folder / "big.py").write_text("value = 1\n" * 5000)
    done = finback("review", script=filling())
    assert done.returncode == 0, done.stderr
    assert finback.server.exchanges[-1].prompt.count("New file big.py") == 1


async def test_a_content_filter_that_meets_the_summary_does_not_trap_the_conversation(server):
    script, refused = reading(40, 1000), []

    def reply(exchange):
        if wants_summary(exchange) and not refused:
            refused.append(re.findall(r"page \d+ ", exchange.prompt)[-1])
        if refused and refused[0] in exchange.prompt:
            return Reply("Content Exists Risk", status=400)
        return script(exchange)

    chat = chat_with(server, reply, 64_000)
    assert isinstance((await chat.turn(UserMessage("Go."))).error, ContentFiltered)
    assert (await chat.run("Go on.")).text == "Finished."


async def test_the_gauge_follows_a_prompt_that_was_set_aside(server):
    chat = chat_with(server, reading(5, 1000), 64_000)
    await chat.run("Go.")
    full = context_tokens(chat)
    chat.prompt = Prompt(chat.prompt.system, chat.prompt.tools)
    assert context_tokens(chat) < full / 10


async def test_no_request_follows_a_summary_that_used_up_the_budget(server):
    chat = chat_with(server, reading(100, 400), 8000)

    def spend_it_all(event):
        if isinstance(event, Rewritten):
            chat.meter.limits = Limits(max_budget_usd=chat.meter.usage.usd)

    chat.listeners.append(spend_it_all)
    assert (await chat.run("Go.")).stop == "max_budget"
    assert wants_summary(server.exchanges[-1])
