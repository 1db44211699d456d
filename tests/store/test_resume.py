import json
import os
import random
import resource
import sqlite3
import time
from contextlib import closing

from support.program import bash, call, finished, wait_for

from finback.host import places
from finback.testing import Reply

KILLS = int(os.environ.get("FINBACK_TEST_KILLS", 6))


def database():
    return closing(sqlite3.connect(places.data_dir() / "conversations.db", isolation_level=None))


def session_id(run):
    return json.loads(run.stdout)["session_id"]


def test_resume_sends_the_same_prefix_whatever_changed_meanwhile(finback):
    finback(
        "-p",
        "One.",
        "--effort",
        "low",
        "--tools",
        "bash",
        "--append-system-prompt",
        "Be terse.",
        script=[bash("touch a")],
    )
    before = finback.server.exchanges[-1].prompt
    assert finback("-c", "-p", "Two.").returncode == 0
    assert finback.server.exchanges[-1].prompt.startswith(before)


def test_a_fork_leaves_the_original_alone(finback):
    original = session_id(finback("-p", "Alpha.", "--output-format", "json"))
    fork = session_id(finback("-p", "Beta.", "-c", "--fork-session", "--output-format", "json"))
    assert fork != original
    assert "Alpha." in finback.server.exchanges[-1].prompt
    finback("-p", "Gamma.", "-r", original[:8])
    assert "Alpha." in finback.server.exchanges[-1].prompt
    assert "Beta." not in finback.server.exchanges[-1].prompt


def test_a_conversation_has_one_writer(finback):
    first = finback.start("-p", "Go.", script=[Reply("ZZZZZZZZ", stall_at="ZZZZ")])
    wait_for(lambda: finback.server.exchanges)
    second = finback("-c", "-p", "Me too.")
    assert second.returncode == 2 and "--fork-session" in second.stderr
    first.kill()
    first.communicate()
    assert finback("-c", "-p", "Now me.").returncode == 0


def test_kills_at_random_moments_lose_nothing_and_repeat_nothing(finback):
    """FINBACK_TEST_KILLS raises the number of kills."""
    chance, serial, tally = random.Random(7), iter(range(10**9)), finback.folder / "tally"

    def model(exchange):
        lines = [f"echo n{next(serial)}x | tee -a tally" for _ in range(2)]
        return Reply(
            calls=[("read", {"file_path": "."}), *(("bash", {"command": c}) for c in lines)]
        )

    exchanges = finback.server.exchanges
    finback("-p", "Start.")
    for _ in range(KILLS):
        seen = len(exchanges)
        process = finback.start("-c", "-p", "Go on.", script=model)
        wait_for(lambda seen=seen: len(exchanges) > seen + 1)
        time.sleep(chance.random() * 0.03)
        process.kill()
        process.communicate()
    assert finback("-c", "-p", "Stop.", script=[]).returncode == 0

    marks, last = tally.read_text().split(), exchanges[-1].prompt
    assert len(marks) == len(set(marks)) >= KILLS
    assert all(f"echo {mark} " in last for mark in marks)
    for exchange in exchanges:
        if exchange.prompt:  # a request that the kill cut short never became one
            assert last.startswith(exchange.prompt.rpartition("<｜Assistant｜>")[0])
    messages = exchanges[-1].body["messages"]
    calls = {c["id"]: c["function"]["arguments"] for m in messages for c in m.get("tool_calls", ())}
    not_run = "".join(
        calls[m["tool_call_id"]]
        for m in messages
        if m["role"] == "tool" and m["content"].startswith("Not run")
    )
    assert not any(f" {mark} " in not_run for mark in marks)


def test_many_processes_share_one_new_data_folder(finback):
    def model(exchange):
        return "Done." if exchange.results else call("read", file_path=".")

    processes = [finback.start("-p", f"Task {n}.", script=model) for n in range(20)]
    assert [finished(process).returncode for process in processes] == [0] * 20
    with database() as sql:
        assert sql.execute("SELECT count(*) FROM events WHERE kind = 'Replied'").fetchone() == (40,)


def test_a_damaged_record_is_skipped_and_reported(finback):
    finback("-p", "Go.", script=[bash("echo early"), bash("echo late")])
    with database() as sql:
        sql.execute(
            "UPDATE events SET body = x'00ff' "
            "WHERE seq = (SELECT min(seq) FROM events WHERE kind = 'Replied')"
        )
    run = finback("-c", "-p", "Go on.")
    assert run.returncode == 0 and "damaged" in run.stderr
    assert "echo late" in finback.server.exchanges[-1].prompt


def test_a_newer_format_is_left_untouched(finback):
    finback("-p", "Go.")
    with database() as sql:
        sql.execute("PRAGMA user_version = 99")
    run = finback("-p", "Go.")
    assert run.returncode == 1 and "newer" in run.stderr


def test_a_call_that_cannot_be_recorded_does_not_run(finback):
    def cap_file_sizes():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))

    big = Reply(
        calls=[("bash", {"command": "touch ran"})], reasoning=" ".join(map(str, range(100_000)))
    )
    run = finback("-p", "Remember lantern.", script=[big], preexec_fn=cap_file_sizes)
    assert run.returncode == 1 and "conversation store" in run.stderr.splitlines()[-1]
    assert not (finback.folder / "ran").exists()
    assert finback("-c", "-p", "Go on.").returncode == 0
    assert "lantern" in finback.server.exchanges[-1].prompt


def test_a_damaged_store_is_named_with_a_cure_that_works(finback):
    path = places.data_dir() / "conversations.db"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("not SQLite\n" * 100)
    assert "move it away" in finback("-p", "Go.").stderr
    path.rename(path.with_name("damaged.db"))
    assert finback("-p", "Go.").returncode == 0


def test_tools_narrows_a_resumed_conversation_and_another_prompt_is_mentioned(finback):
    finback("-p", "Go.")
    flags = ("--tools", "read", "--append-system-prompt", "Be brief.")
    run = finback("-p", "Go.", "-c", *flags, script=[bash("touch made")])
    assert "not available" in finback.results[-1] and not (finback.folder / "made").exists()
    assert "keeps its system prompt" in run.stderr


def test_a_chosen_model_lasts_until_the_servers_own_changes(finback):
    finback.env = {"LLM_BASE_URL": finback.server.url, "LLM_MODEL_ID": "deepseek-flash"}
    finback("-p", "Go.", "--model", "deepseek-v4-pro")
    finback("-p", "Go.", "-c")
    finback.env["LLM_MODEL_ID"] = "other"
    finback("-p", "Go.", "-c")
    models = [exchange.body["model"] for exchange in finback.server.exchanges]
    assert models == ["deepseek-v4-pro", "deepseek-v4-pro", "other"]


def test_nor_is_a_subagent_or_a_related_tool_a_way_round_tools(finback):
    finback("-p", "Go.")
    write = call("write", file_path="made", content="x")
    script = [write, call("subagent", prompt="Go.", agent="write"), bash("touch made"), write]
    assert finback("-p", "Go.", "-c", "--tools", "edit,subagent", script=script).returncode == 0
    assert not (finback.folder / "made").exists()
    assert finback("-p", "Go.", "-c", "--tools", "raed").returncode == 2


def test_a_fork_hears_of_an_undo(finback):
    finback("-p", "Go.", script=[call("write", file_path="b.txt", content="x")])
    finback("undo", "--yes")
    finback("-p", "Next.", "-c", "--fork-session")
    assert "undid" in finback.server.exchanges[-1].prompt


def test_a_kill_during_a_task_in_a_fresh_context_leaves_the_conversation_as_it_was(finback):
    (finback.folder / "t.md").write_text("---\ncontext: fork\n---\nAn aside.\n")
    finback("-p", "The goal.")
    process = finback.start("run", "t.md", "-c", script=[Reply("Late.", delay=60)])
    wait_for(lambda: "An aside." in finback.server.exchanges[-1].prompt)
    process.kill()
    finished(process)
    finback("-p", "Next.", "-c", script=[])
    prompt = finback.server.exchanges[-1].prompt
    assert "The goal." in prompt and "An aside." not in prompt
