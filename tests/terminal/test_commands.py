"""Slash commands."""

import re

import pytest

from finback.testing import Reply

pytest.importorskip("termios")
from support.terminal import ENTER, ESC, ctrl


def write(name, content):
    return Reply(calls=[("write", {"file_path": name, "content": content})])


def test_undo_redo_and_rewind(start, server, project):
    server.play(["Hello.", write("a.txt", "one\n")])
    terminal = start()
    terminal.ask("greet")
    terminal.ask("make a file")
    terminal.send("/undo")
    terminal.choose("Go ahead?", 1)
    terminal.wait("Undone.")
    assert not (project / "a.txt").exists()
    terminal.send("/redo")
    terminal.choose("Go ahead?", 1)
    terminal.wait("Redone.")
    assert (project / "a.txt").read_text() == "one\n"
    terminal.send("/rewind")
    terminal.wait("❯ make a file")
    terminal.press(ENTER)
    terminal.choose("Rewind what?", 1)
    terminal.until(lambda: terminal.caret_row == "› make a file")
    assert not (project / "a.txt").exists()
    terminal.ask(" again")
    assert server.exchanges[-1].prompt.count("make a file") == 1


def test_diff_reverts_by_file_and_by_hunk(start, server, project):
    (project / "a.txt").write_text("".join(f"{n}\n" for n in range(30)))
    change = "sed -i 's/^2$/two/; s/^25$/many/' a.txt; echo b > b.txt"
    server.play([Reply(calls=[("bash", {"command": change})])])
    terminal = start()
    terminal.ask("change")
    terminal.send("/diff")
    terminal.choose("Keep these changes?", 2)
    assert "26 + many" in terminal.text
    terminal.choose("a.txt  +2 -2", 3)
    terminal.choose("\na.txt:1", 1)
    terminal.choose("\na.txt:2", 2)
    terminal.choose("b.txt  +1 -0", 2)
    terminal.wait("Undone.")
    lines = (project / "a.txt").read_text().split()
    assert (lines[2], lines[25]) == ("two", "25") and not (project / "b.txt").exists()


def test_clear_resume_and_the_command_printed_on_leaving(start, server):
    server.play(["About **apples**.", "About pears."])
    terminal = start()
    terminal.ask("apples?")
    terminal.send("/clear")
    terminal.wait("/help", count=2)
    terminal.ask("pears?")
    assert "apples" not in server.exchanges[1].prompt
    terminal.send("/resume")
    terminal.wait("Resume which")
    terminal.type("zzz")
    terminal.wait("Nothing matches.")
    terminal.press("\x15")
    terminal.send("app")
    terminal.wait("About apples.", count=2)
    terminal.send("exit")
    assert terminal.exit_code() == 0
    again = start(*re.findall(r"To resume: finback (.+)", terminal.text)[-1].split())
    again.wait("About apples.")
    again.ask("more")
    assert "apples" in server.exchanges[-1].prompt and "pears" not in server.exchanges[-1].prompt


def test_a_resumed_conversation_looks_as_it_did_less_what_was_rewound(start, server, project):
    secret = "b7e1c94a0f3d5862aa41"
    failing = Reply(calls=[("bash", {"command": f"echo {secret}; exit 7"})])
    server.play([failing, write(".env", f"API_TOKEN={secret}\n"), "Saved.", "Regretted."])
    first = start()
    first.ask("save it")
    first.ask("oops")
    first.send("/rewind")
    first.wait("❯ oops")
    first.press(ENTER)
    first.wait("Rewound.")
    first.press(ctrl("u") + ctrl("d"))
    assert first.exit_code() == 0
    again = start("-c")
    again.wait_for_receipt()
    assert "exit 7  exit 7\n  │ [secret:API_TOKEN]" in again.text and "1 + API_TOKEN" in again.text
    assert again.text.count("Saved.") == 1 and "oops" not in again.text
    assert secret not in again.text


def test_settings_and_the_cause_of_a_cache_miss(start, server):
    terminal = start()
    terminal.paste("many words " * 2000)
    terminal.ask("go")
    terminal.send("/effort")
    terminal.choose("How much effort?", 4)
    terminal.wait("deepseek-flash max")
    terminal.ask("again")
    terminal.send("/cost")
    terminal.wait("missed the cache: the effort changed.")
    assert f"{sum(e.tokens - e.hit for e in server.exchanges):,}" in terminal.text
    terminal.send("/model")
    terminal.wait("Which model?")
    terminal.send("pro")
    terminal.wait("Now using deepseek-v4-pro")
    terminal.ask("once more")
    assert server.exchanges[-1].body["model"] == "deepseek-v4-pro"
    terminal.send("/effort silly")
    terminal.wait("effort cannot be 'silly'")
    terminal.send("/mode manual")
    terminal.wait("  manual ·")
    terminal.send("/context")
    terminal.wait("of 1,048,576 tokens")


def test_help_completion_and_what_is_no_command(start, server, project):
    terminal = start()
    terminal.type("/hel")
    terminal.wait("❯ /help")
    terminal.press(ENTER)
    terminal.wait("Ctrl+D")
    names = "clear resume model effort mode undo redo rewind diff cost context jobs permissions"
    for name in f"{names} export exit until compact memory mcp review research init".split():
        assert f"\n/{name} " in terminal.text
    terminal.send("/etc/hosts is broken")
    terminal.wait_for_receipt()
    terminal.send("/export notes.md")
    terminal.wait("Saved in notes.md")
    terminal.send("/export notes.md")
    terminal.wait("already exists")
    assert "/etc/hosts is broken\n\n## finback\n\nDone." in (project / "notes.md").read_text()
    terminal.type("/nosuch thing")
    terminal.press(ENTER)
    terminal.wait("There is no command /nosuch")
    assert len(server.exchanges) == 1


def test_task_files_memory_the_check_and_compaction(start, server, home, project):
    (home / ".claude/commands").mkdir(parents=True)
    (home / ".claude/commands/greet.md").write_text(
        "---\ndescription: Say hi\n---\nGreet $ARGUMENTS."
    )
    terminal = start()
    terminal.send("/memory prefers tabs")
    terminal.wait("Saved in")
    terminal.type("/gre")
    terminal.wait("Say hi")
    terminal.ask("et Ada")
    assert "Greet Ada." in server.exchanges[0].prompt
    assert "prefers tabs" in server.exchanges[0].prompt
    terminal.send("/memory")
    terminal.wait("Edit the notes?")
    terminal.press(ESC)
    terminal.until(lambda: "Edit the notes?" not in terminal.text)
    terminal.send("/until test -e ok")
    terminal.wait("check set")
    server.play(["padding " * 3000, write("ok", ""), "Done.", "A summary."])
    terminal.ask("finish")
    assert "test -e ok (exit 0)" in terminal.text
    terminal.send("/compact")
    terminal.ask("next")
    assert "A summary." in server.exchanges[-1].prompt
    terminal.send("/mcp")
    terminal.wait("No MCP server")
