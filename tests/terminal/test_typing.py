"""Typing, pasting, history, mentions and the user's own commands."""

import base64
import sys

import pytest

pytest.importorskip("termios")
from support.terminal import BACKSPACE, DOWN, ENTER, LEFT, TAB, UP, ctrl

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def said(server, n=-1):
    return server.exchanges[n].body["messages"][-1]["content"]


def test_keys_typed_before_the_program_is_up_are_kept(start, server):
    terminal = start(ready=False)
    terminal.press("early bird")
    terminal.wait("/help")
    terminal.until(lambda: terminal.caret_row == "› early bird")
    terminal.press(ENTER)
    terminal.wait_for_receipt()
    assert said(server) == "early bird"


def test_a_prompt_on_the_command_line_is_sent(start, server):
    start("say", "hello").wait_for_receipt()
    assert said(server) == "say hello"


def test_pasting_never_submits_and_long_pastes_fold(start, server):
    terminal = start()
    terminal.paste("one\r\ntwo\r")
    terminal.wait("› one\n  two")
    terminal.press("three\rfour\r")  # from a terminal that does not mark pastes
    terminal.wait("  three\n  four")
    log = "".join(f"log line {n}\n" for n in range(300))
    terminal.paste(log + "dropped")
    terminal.wait("[paste 1: 301 lines]")
    terminal.press(BACKSPACE)
    terminal.until(lambda: "[paste" not in terminal.text)
    terminal.paste(log)
    terminal.wait("[paste 2: 300 lines]")
    assert not server.exchanges
    terminal.press(ENTER)
    terminal.wait_for_receipt()
    assert [said(server)] * len(server.exchanges) == [f"one\ntwo\nthree\nfour\n{log.strip()}"]


def test_one_pasted_line_is_not_sent_by_a_terminal_that_marks_no_paste(start, server):
    terminal = start(env={"TERM": "vt220"})
    terminal.press("one line\r")
    terminal.wait("› one line")
    terminal.ask("more")
    assert said(server, 0) == "one line\nmore"


def test_arrows_follow_wrapped_rows_and_stray_keys_do_nothing(start, server):
    terminal = start(columns=23)
    terminal.ask("![a](b.png)")
    terminal.paste("字" * 10 + "abcd")
    terminal.press(ctrl("@") + ctrl("q") + "\x1b[13;5u" + UP + "X" + DOWN + "Y")
    terminal.wait("Y")
    terminal.press(ENTER)
    terminal.wait_for_receipt(2)
    assert said(server) == "字字X" + "字" * 8 + "abcYd"


def test_the_draft_wraps_between_words(start):
    terminal = start(columns=23)
    terminal.paste("a draft in a narrow window, typed without stopping")
    terminal.wait("› a draft in a narrow\n  window, typed\n  without stopping")


def test_a_name_that_holds_an_at_sign_is_completed(start, project):
    (project / "icon@2x.png").touch()
    terminal = start()
    terminal.type("see @icon@2")
    terminal.wait("❯ @icon@2x.png")
    terminal.press(TAB)
    terminal.until(lambda: terminal.caret_row == "› see @icon@2x.png")


def test_new_lines_and_the_external_editor(start, server, home):
    editor = home / "editor.py"
    editor.write_text("import sys\nopen(sys.argv[1], 'a').write('\\nfrom the editor\\n')")
    terminal = start(env={"VISUAL": f"{sys.executable} {editor}"})
    for word, keys in (("a", ctrl("j")), ("b", "\x1b\r"), ("c \\", ENTER)):
        terminal.type(word)
        terminal.press(keys)
        terminal.until(lambda: terminal.caret_row == "")
    terminal.type("d")
    terminal.press(ctrl("g"))
    terminal.wait("from the editor")
    terminal.press(ENTER)
    terminal.wait_for_receipt()
    assert said(server) == "a\nb\nc \nd\nfrom the editor"


def test_chinese_input_keeps_the_cursor_at_the_caret_in_any_width(start, server):
    terminal = start(env={"LANG": "zh_CN.UTF-8", "LC_CTYPE": "C.UTF-8", "FINBACK_LANGUAGE": "zh"})
    cursor = terminal.screen.cursor
    terminal.wait("上下文")
    terminal.type("修复a登录问题")
    terminal.until(lambda: cursor.x == 15)
    terminal.press(LEFT)
    terminal.until(lambda: cursor.x == 13)
    terminal.resize(11, 30)
    terminal.wait("› 修复a登\n  录问题")
    terminal.until(lambda: (cursor.x, terminal.caret_row) == (6, "  录问题"))
    for columns, rows in ((3, 2), (1, 1), (100, 30)):
        drawn = len(terminal.raw)
        terminal.resize(columns, rows)
        terminal.until(lambda drawn=drawn: len(terminal.raw) > drawn)
    terminal.press(ctrl("l"))
    terminal.wait("› 修复a登录问题")
    terminal.press(ENTER)
    terminal.wait("¥0.0", count=2)
    assert said(server) == "修复a登录问题"


def test_history_outlives_the_program_and_holds_no_secret(start, home):
    first = start()
    first.ask("apples with sk-test-0123456789")
    first.ask("pears")
    first.send("quit")
    assert first.exit_code() == 0
    second = start()
    second.type("unsent")
    second.press(UP + UP)
    second.until(lambda: second.caret_row == "› pears")
    second.press(ctrl("u") + ctrl("r"))
    second.wait("Earlier messages")
    second.type("APP")
    second.press(ENTER)
    second.until(lambda: second.caret_row == "› apples with [secret:DEEPSEEK_API_KEY]")


def test_mentions_complete_and_attach_text_and_images(start, server, project, home):
    (project / "src").mkdir()
    (project / "src/price list.py").write_text("TAX = 17\n")
    (project / "shot.png").write_bytes(PNG)
    (home / ".netrc").write_text("machine example password hunter2")
    terminal = start()
    terminal.type("see @prli")
    terminal.wait('❯ @"src/price list.py"')
    terminal.press(TAB)
    terminal.wait('› see @"src/price list.py"')
    terminal.ask("和@shot.png里的图, not @~/.netrc or me@example.com")
    assert "TAX = 17" in server.exchanges[0].prompt
    assert base64.b64encode(PNG).decode() in str(server.exchanges[0].body)
    assert "hunter2" not in server.exchanges[0].prompt
    assert "is not attached" in terminal.text


def test_own_command_is_shown_masked_and_told_to_the_model(start, server, project):
    (project / ".env").write_text("SHOP_TOKEN=tok-93847561029384756\n")
    terminal = start()
    terminal.send("!cat .env; echo $((6*7))")
    terminal.wait("SHOP_TOKEN=[secret:SHOP_TOKEN]\n42")
    assert not server.exchanges
    terminal.ask("what was that?")
    assert "\n42" in server.exchanges[0].prompt
    assert "tok-938" not in server.exchanges[0].prompt + terminal.raw.decode()
