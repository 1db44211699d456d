import asyncio
import json

import pytest
from support.asking import ask, chunk, events_of, model_at, only, question

from finback.core import errors
from finback.core.credentials import Credentials
from finback.core.events import Retrying
from finback.llm import account, throttle
from finback.llm.client import connect
from finback.llm.failures import Response, failure
from finback.llm.options import ModelOptions
from finback.testing import Reply, Server

PASSING = {
    "429": Reply("Slow down", status=429),
    "503": Reply("Service is too busy.", status=503),
    "cut": Reply("partial ZZZZZZZZ", cut_at="ZZZZ"),
    "error in a 200": Reply("partial", error="We were unable to start processing your request"),
    "aborted": Reply("partial", finish="insufficient_system_resource"),
    "no finish": Reply(frames=[chunk(content="partial"), "[DONE]"]),
    "garbled": Reply(frames=['{"choices": [']),
    "stall": Reply("partial ZZZZZZZZ", stall_at="ZZZZ"),
}


@pytest.mark.parametrize("fault", PASSING)
async def test_a_passing_fault_is_retried_with_the_same_request(server, protocol, fault):
    server.play([PASSING[fault], "Whole."])
    events = await ask(server, protocol=protocol, stall_timeout=0.4)
    assert events[-1].message.text == "Whole."
    assert [(e.attempt, e.attempts) for e in only(Retrying, events)] == [(1, 5)]
    assert server.exchanges[0].body == server.exchanges[1].body


async def test_retries_back_off_and_end(server):
    server.play(lambda _: PASSING["503"])
    delays = []
    with pytest.raises(errors.ModelError, match="too busy") as caught:
        async for event in model_at(server.url, retries=3).stream(question()):
            delays.append(event.delay)
    assert delays == sorted(delays) and len(delays) == 3 and caught.value.status == 503


async def test_retry_after_is_obeyed(server):
    server.play([Reply(status=429, headers={"Retry-After": "7"})])
    stream = model_at(server.url).stream(question())
    assert (await anext(stream)).delay == 7
    await stream.aclose()


async def test_keep_alives_are_not_progress_but_slow_output_is(server):
    server.play([Reply("late", delay=30), Reply("slow but steady " * 9, tokens_per_second=40)])
    with pytest.raises(errors.ModelError, match="first_token_timeout"):
        await ask(server, first_token_timeout=0.2, retries=0)
    events = await ask(server, first_token_timeout=0.8, stall_timeout=0.8, retries=0)
    assert events[-1].seconds > 0.8


async def test_a_finished_reply_is_kept_if_the_connection_then_breaks(server):
    server.play([Reply("Whole.", cut_at="[DONE]")])
    events = await ask(server, retries=0)
    assert events[-1].message.text == "Whole." and events[-1].usage.input


async def test_cancelling_closes_the_connection(server):
    started = asyncio.Event()
    loop = asyncio.get_running_loop()
    server.play(lambda _: loop.call_soon_threadsafe(started.set) and Reply("late", delay=60))
    task = asyncio.create_task(ask(server))
    await started.wait()
    await asyncio.sleep(0.05)
    task.cancel()
    assert await asyncio.to_thread(server.exchanges[0].hung_up.wait, 10)


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (Reply("Insufficient Balance", status=402), errors.BalanceError),
        (Reply("Content Exists Risk (request_id: 1)", status=400), errors.ContentFiltered),
        (Reply("partial", finish="content_filter"), errors.ContentFiltered),
        (Reply("Too large", status=413), errors.ContextOverflow),
        (Reply(error="the request exceeds the available context size"), errors.ContextOverflow),
        (Reply("No\nsuch\x1b[2J model", status=404), errors.ModelError),
        (Reply("The key sk-secret may not", status=403), errors.ModelError),
    ],
)
async def test_a_lasting_failure_is_one_plain_line_and_is_not_retried(server, reply, kind):
    server.play([reply])
    with pytest.raises(kind) as caught:
        await ask(server, key="sk-secret")
    assert str(caught.value).isprintable() and "sk-secret" not in str(caught.value)
    assert len(server.exchanges) == 1


async def test_a_wrong_key_is_named_by_its_source(protocol):
    with Server(api_key="sk-right") as server:
        assert await ask(server, key="sk-right", protocol=protocol)
        credentials = Credentials(
            base_url=server.url, api_key="sk-old9", source="the environment", overridden=".env"
        )
        with pytest.raises(errors.AuthenticationError, match=r"environment.*\.env") as caught:
            await events_of(connect(credentials, ModelOptions(protocol=protocol)))
    assert "old9" not in str(caught.value)


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"message": "request exceeds the available context size", "n_ctx": 8192}},
        {"object": "error", "message": "This model's maximum context length is 8192 tokens."},
        {"error": {"message": "The prompt is longer than the maximum model length of 8192."}},
        {"error": {"message": "prompt is too long: 9000 tokens > 8192 maximum"}},
    ],
)
def test_the_window_is_read_from_each_servers_wording(body):
    assert failure(Response(400, {}, json.dumps(body).encode()), Credentials()).window == 8192


async def test_deepseeks_overflow_gives_the_window(protocol):
    with Server(context=500) as server, pytest.raises(errors.ContextOverflow) as caught:
        await ask(server, question("word " * 2000), protocol=protocol, max_tokens=100)
    assert caught.value.window == 500


def test_requests_from_two_event_loops_adapt_to_the_concurrency_limit():
    async def crowd():
        return await asyncio.gather(*(ask(server) for _ in range(30)))

    async def two_loops():
        here, there = await asyncio.gather(crowd(), asyncio.to_thread(asyncio.run, crowd()))
        return here + there

    with Server(lambda _: Reply("Hi", delay=0.03), concurrency=5) as server:
        runs = asyncio.run(two_loops())
    assert [events[-1].message.text for events in runs] == ["Hi"] * 60
    assert max(len(only(Retrying, events)) for events in runs) in (1, 2, 3)


async def test_an_account_that_others_keep_full_is_given_up_on():
    with Server(concurrency=0) as server, pytest.raises(errors.ModelError, match="concurrency"):
        await ask(server, retries=2)
    assert len(server.exchanges) == 4


async def test_a_cancelled_waiter_leaves_no_place_taken_and_the_limit_recovers(monkeypatch):
    door = throttle.Throttle()
    door.lower(1, door.limit)

    async def enter():
        async with door.place():
            pass

    async with door.place():
        never_admitted, just_admitted = asyncio.create_task(enter()), asyncio.create_task(enter())
        await asyncio.sleep(0)
        never_admitted.cancel()
        await asyncio.wait([never_admitted])
    just_admitted.cancel()
    monkeypatch.setattr(throttle, "RECOVERY_SECONDS", -1)
    await asyncio.wait([just_admitted])
    assert door.limit == 2
    async with asyncio.timeout(5), door.place(), door.place():
        pass


def test_connections_outlive_event_loops(server):
    async def crowd():
        await asyncio.gather(*(ask(server) for _ in range(50)))

    server.play(lambda _: Reply("Hi", delay=0.05))
    for _ in range(3):
        asyncio.run(crowd())
    assert len(server.exchanges) == 150 and len(server.connections) < 100


async def test_models_and_balance():
    with Server(api_key="k", balance="0.00") as server:
        credentials = Credentials(base_url=server.url, api_key="k")
        assert (await account.list_models(credentials))[0].id == "deepseek-flash"
        assert await account.balance(credentials) == account.Balance(
            False, (account.Amount("CNY", "0.00"),)
        )
        with pytest.raises(errors.AuthenticationError, match="set DEEPSEEK_API_KEY"):
            await account.list_models(Credentials(base_url=server.url))
