"""Streaming, steering, stopping, and what the agent asks."""

import json
import re
import sys
import threading

import pytest

from finback.testing import Reply

pytest.importorskip("termios")
from support.terminal import DOWN, ENTER, ESC, SHIFT_TAB, ctrl

WAIT_FOR_GO = "echo started; while [ ! -e go ]; do sleep 0.02; done; echo released"


def bash(command):
    return Reply(calls=[("bash", {"command": command})])


def test_an_answer_is_printed_once_even_through_a_resize(start, server):
    lines = [f"- item {n:03} of the list" for n in range(120)]
    server.play([Reply("\n".join(lines), tokens_per_second=1500)])
    terminal = start(rows=12)
    terminal.ask("list")
    assert re.findall(r"• item (\d+)", terminal.text) == [f"{n:03}" for n in range(120)]
    before = len(terminal.raw)
    terminal.resize(60, 12)
    terminal.type("still here")
    assert b"item" not in terminal.raw[before:]
    assert not re.search(rb"\x1b\[(\?(100\d|1049|47)h|[23]J)", terminal.raw)


@pytest.mark.parametrize(("term", "rows_up"), [("tmux-256color", 1), ("xterm", 0)])
def test_narrowing_erases_the_rows_that_the_terminal_has_rewrapped(start, term, rows_up):
    others = ("TERM_PROGRAM", "VTE_VERSION", "WT_SESSION", "KONSOLE_VERSION")
    terminal = start(env={"TERM": term, **dict.fromkeys(others, "")})
    terminal.wait("context")
    terminal.paste("x" * 90 + "\nend")
    terminal.wait("  end")
    before = len(terminal.raw)
    terminal.resize(60, 30)
    terminal.until(lambda: b"end" in terminal.raw[before:].partition(b"\x1b[J")[2])
    until_erasing = terminal.raw[before:].partition(b"\x1b[J")[0]
    up = sum(int(count or 1) for count in re.findall(rb"\x1b\[(\d*)A", until_erasing))
    assert up - until_erasing.count(b"\n") == 2 + rows_up  # an ordinary redraw may come first


def test_long_output_is_counted_whole_and_its_markers_are_in_the_users_language(start, server):
    server.play([bash("seq 30000")])
    terminal = start(env={"FINBACK_LANGUAGE": "zh"})
    terminal.ask("go")
    assert "│ … 还有 29,997 行（Ctrl+T）\n  │ 29998\n  │ 29999\n  │ 30000\n\n" in terminal.text
    terminal.press(ctrl("t"))
    terminal.wait("[完整输出：")
    terminal.send("!seq 30000")
    terminal.wait("[完整输出：", count=2)
    assert terminal.text.count("[省略第 ") == 2 and "omitted" not in terminal.text


def test_a_narrow_window_shows_only_whole_hints(start, server):
    server.play([bash(WAIT_FOR_GO)])
    terminal = start(columns=40)
    terminal.send("go")
    terminal.wait(" s · Esc stops\n")
    terminal.send("/mode")
    terminal.until(lambda: terminal.text.endswith("A number or Enter chooses · ↑↓ move"))


def test_a_change_at_the_end_of_a_long_line_is_in_view(start, server, project):
    (project / "a.md").write_text("some words " * 5 + "old\n")
    edit = {"file_path": "a.md", "old_string": "old", "new_string": "new"}
    server.play([Reply(calls=[("edit", edit)])])
    terminal = start(columns=40)
    terminal.ask("go")
    terminal.send("/diff")
    terminal.wait("\n         words some words some words\n         new", count=2)


def test_code_keeps_its_tabs(start, server):
    server.play(["```make\nall:\n\techo\n```"])
    terminal = start()
    terminal.ask("go")
    assert b"\t" in terminal.raw


def test_an_edit_is_shown_exactly_and_asked_about_in_a_short_window(start, server):
    content = "a\u200bb " + "word " * 10
    server.play([Reply(calls=[("write", {"file_path": "a.txt", "content": content})])])
    terminal = start("--permission-mode", "manual", columns=50, rows=5)
    terminal.send("go")
    terminal.wait("Allow this?\n❯ 1. Yes")
    assert r"a\u200bb" in terminal.text and "▌↪word" in terminal.text


def test_a_hook_hears_when_the_prompt_is_left_alone(start, home, project):
    hook = {"type": "command", "command": "cat > heard.part; mv heard.part heard"}
    settings = {"hooks": {"Notification": [{"matcher": "idle_prompt", "hooks": [hook]}]}}
    (home / ".claude").mkdir()
    (home / ".claude/settings.json").write_text(json.dumps(settings))
    impatient = (
        "import finback.cli, finback.frontends.terminal.controller as c; "
        "c.SECONDS_UNTIL_IDLE = 0; finback.cli.main()"
    )
    terminal = start(program=[sys.executable, "-c", impatient])
    terminal.ask("go")
    terminal.until((project / "heard").exists)
    assert json.loads((project / "heard").read_text())["notification_type"] == "idle_prompt"


def test_text_is_never_markup_or_a_control_code(start, server, project):
    (project / "[id].tsx").write_text("x")
    hostile = "[/account] Vec<T> \x1b]0;title\x07 \x1b[2J end"
    calls = [("read", {"file_path": "[id].tsx"}), ("bash", {"command": r"printf 'a\033[2Jb'"})]
    server.play([Reply(hostile, calls, reasoning=hostile), Reply(hostile, status=400)])
    terminal = start()
    terminal.ask("go")
    assert r"[/account] Vec<T> \x1b]0;title\x07 \x1b[2J end" in terminal.text
    assert "read [id].tsx" in terminal.text and "│ ab" in terminal.text
    assert b"\x1b[2J" not in terminal.raw and terminal.screen.title == ""


def test_thinking_is_folded_until_a_key_opens_it(start, server):
    server.play([Reply("§", reasoning="First idea.\nSecond idea.\nThird", stall_at="§")])
    terminal = start()
    terminal.send("think")
    terminal.wait("Ctrl+O opens  Second idea.")
    assert "First idea" not in terminal.text
    terminal.press(ctrl("o"))
    terminal.wait("First idea.\nSecond idea.")


def test_a_retry_shows_its_wait(start, server):
    server.play([Reply("busy", status=429, headers={"retry-after": "30"})])
    terminal = start()
    terminal.send("go")
    terminal.wait("Retrying in")
    terminal.press(ESC)
    terminal.wait("Interrupted.")


def test_a_message_typed_during_a_turn_lands_at_the_next_step(start, server, project):
    server.play([bash(WAIT_FOR_GO), "Noted."])
    terminal = start()
    terminal.send("work")
    terminal.wait("│ started")
    terminal.send("use tabs")
    terminal.wait("queued › use tabs")
    (project / "go").touch()
    terminal.wait_for_receipt()
    assert server.exchanges[1].body["messages"][-1]["content"] == "use tabs"
    assert len(server.exchanges) == 2 and "queued" not in terminal.text


def test_escape_ends_the_command_and_gives_back_what_was_queued(start, server, project):
    import fcntl

    server.play([bash("exec 9>lock; flock 9; echo started; sleep 600"), "Still fine."])
    terminal = start()
    terminal.send("work")
    terminal.wait("│ started")
    terminal.send("and then this")
    terminal.wait("queued")
    terminal.press(ESC)
    terminal.wait("Interrupted.")
    with open(project / "lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # free once every process that held it has gone
    terminal.until(lambda: terminal.caret_row == "› and then this")
    terminal.press(ENTER)
    terminal.wait("Still fine.")
    assert not server.exchanges[1].rejected


def test_a_command_goes_to_the_background_and_is_stopped_from_jobs(start, server):
    server.play([bash(WAIT_FOR_GO)])
    terminal = start()
    terminal.send("serve")
    terminal.wait("│ started")
    terminal.press(ctrl("b"))
    terminal.wait_for_receipt()
    assert "job 1" in server.exchanges[1].results[0]
    terminal.wait("jobs 1")
    terminal.send("/jobs")
    terminal.wait("Stop a job?")
    terminal.press(DOWN + ENTER)
    terminal.wait("Stopped job 1.")
    terminal.until(lambda: "jobs 1" not in terminal.text)


def test_an_approval_shows_all_and_always_saves_the_rule_shown(start, server, project):
    filler = "".join(f"# comment {n}\n" for n in range(50))
    server.play([bash(f"{filler}touch a # \r\x1b[2K\u200bhidden"), *[bash("touch made")] * 2])
    terminal = start("--permission-mode", "manual")
    terminal.send("go")
    terminal.choose("Allow this?", "")
    assert "▌ # comment 0" in terminal.text and r"\r\x1b[2K\u200bhidden" in terminal.text
    assert b"\a" in terminal.raw
    terminal.press(re.search(r"(\d)\. No", terminal.text)[1])
    terminal.wait("instead?")
    terminal.send("name it made")
    terminal.wait("▌ touch made")
    terminal.choose("Allow this?", "")
    rule = re.search(r"saves (.+)", terminal.text)[1]
    terminal.press("2")
    terminal.wait_for_receipt()
    assert "name it made" in server.exchanges[1].results[0]
    assert [path.name for path in project.iterdir()] == ["made"]
    terminal.send("/permissions")
    terminal.wait("Forget a rule?")
    terminal.press(DOWN + ENTER)
    terminal.wait(f"Forgot {rule}.")


def test_typing_and_pasting_never_answer_an_approval(start, server, project):
    typing = threading.Event()

    def write(_):
        typing.wait(60)
        return Reply(calls=[("write", {"file_path": "a.txt", "content": "new line\n"})])

    server.play([write])
    terminal = start("--permission-mode", "manual")
    terminal.send("go")
    terminal.type("step ")
    typing.set()
    terminal.wait("Allow this?")
    assert "+ new line" in terminal.text
    terminal.type("1")
    terminal.press(ENTER)
    terminal.wait("queued › step 1")
    terminal.choose("Allow this?", "")
    terminal.paste("1\n")
    terminal.wait("Keys go to your draft")
    assert not (project / "a.txt").exists()
    terminal.until(lambda: terminal.press(DOWN) or terminal.read(0.2) or "❯" in terminal.text)
    terminal.press("1")
    terminal.wait_for_receipt()
    assert (project / "a.txt").exists() and "› 1\n" in terminal.text


def test_ask_user_is_a_list_that_also_takes_words(start, server):
    question = Reply(calls=[("ask_user", {"question": "Which one?", "options": ["red", "blue"]})])
    server.play([question, question])
    terminal = start()
    terminal.send("go")
    terminal.choose("Your answer?", 2)
    terminal.wait("│ blue")
    terminal.choose("Your answer?", 3)
    terminal.wait("Enter confirms")
    terminal.send("green")
    terminal.wait_for_receipt()
    assert [e.results for e in server.exchanges[1:]] == [["blue"], ["green"]]


def test_a_plan_is_edited_and_approved_before_work_starts(start, server, project):
    write = Reply(calls=[("write", {"file_path": "a.txt", "content": "x"})])
    server.play([write, "1. Think", "1. Write a.txt", write])
    terminal = start()
    terminal.press(SHIFT_TAB)
    terminal.wait("  plan ·")
    terminal.send("plan it")
    terminal.wait("Follow this plan?")
    terminal.ask("be concrete")
    terminal.choose("Follow this plan?", 2)
    terminal.wait("› 1. Write a.txt")
    assert not (project / "a.txt").exists()
    terminal.send(" with care")
    terminal.wait_for_receipt(3)
    assert "1. Write a.txt with care" in server.exchanges[3].prompt
    assert (project / "a.txt").exists() and "  auto ·" in terminal.text


def test_todos_subagents_and_the_full_output(start, server, project):
    todos = [{"content": "look", "status": "completed"}, {"content": "fix", "status": "pending"}]
    server.play(
        [
            Reply(calls=[("todo_write", json.dumps({"todos": todos}))]),
            Reply(calls=[("subagent", {"prompt": "find the tax"})]),
            Reply(calls=[("grep", {"pattern": "TAX"})]),
            lambda _: seen.wait(60) and "It is 17.",
            bash("seq 101 140"),
        ]
    )
    seen, terminal = threading.Event(), start()
    terminal.send("go")
    terminal.wait("│ grep TAX")
    seen.set()
    terminal.wait_for_receipt()
    assert "✓ look\n  · fix" in terminal.text and "● subagent find the tax" in terminal.text
    assert "37 more lines" in terminal.text and "It is 17" not in terminal.text
    terminal.press(ctrl("t"))
    terminal.wait("101\n102")
