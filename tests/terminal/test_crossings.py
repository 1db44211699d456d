"""Where two of the terminal's features meet."""

import json
import re

from support.program import call
from support.terminal import DOWN, ENTER, ESC, SHIFT_TAB, UP

from finback.testing import Reply

WRITE = call("write", file_path="a.txt", content="one\n")
SLOW = Reply("Late.", delay=60)
TOKEN = "Zx81kQpw7Lm2Vb9T"


def test_esc_never_joins_a_queued_command_to_a_message(start, server):
    server.play([SLOW])
    terminal = start()
    terminal.send("go")
    terminal.until(lambda: server.exchanges)
    terminal.send("!echo hi")
    terminal.send("make the tests pass")
    terminal.wait("queued", 2)
    terminal.press(ESC)
    terminal.wait("Not run: !echo hi")
    terminal.until(lambda: terminal.caret_row == "› make the tests pass")


def test_a_message_waits_behind_a_queued_command(start, server, project):
    server.play([call("bash", command="until [ -e go ]; do sleep 0.01; done")])
    terminal = start()
    terminal.send("wait")
    terminal.until(lambda: server.exchanges)
    terminal.send("!echo lant''ern")
    terminal.send("look at that")
    terminal.wait("queued", 2)
    (project / "go").touch()
    terminal.wait_for_receipt(2)
    prompt = server.exchanges[-1].prompt
    assert prompt.index("lantern") < prompt.index("look at that")


def test_the_file_of_a_blocked_message_stays_away_from_the_model(start, server, project, home):
    hook = {"hooks": [{"command": "! grep -q customers || exit 2"}]}
    (home / ".claude").mkdir()
    (home / ".claude/settings.json").write_text(json.dumps({"hooks": {"UserPromptSubmit": [hook]}}))
    (project / "customers.csv").write_text("Ada,1815\n")
    terminal = start()
    terminal.send("read @customers.csv please")
    terminal.wait("Stopped by a hook")
    terminal.send("hello")
    terminal.until(lambda: server.exchanges)
    assert "Ada" not in server.exchanges[0].prompt


def test_an_attachment_is_masked_by_a_dotenv_deep_in_the_project(start, server, project):
    for name in [*(f"a{n}" for n in range(30)), "z/api"]:
        (project / name).mkdir(parents=True)
    (project / "z/api/.env").write_text(f"DB_PASSWORD={TOKEN}\n")
    (project / "z/api/c.yml").write_text(f"login: {TOKEN}\n")
    start().ask("see @z/api/c.yml now")
    assert "login: [secret:DB_PASSWORD]" in server.exchanges[0].prompt


def test_a_recalled_command_gets_its_secret_back(start, project):
    (project / ".env").write_text(f"API_TOKEN={TOKEN}\n")
    terminal = start()
    terminal.send("!echo [secret:API_TOKEN] > t.txt; echo fin''ished")
    terminal.wait("finished")
    assert (project / "t.txt").read_text() == f"{TOKEN}\n"


def test_a_command_with_a_long_paste_is_a_command_again_when_recalled(start, server):
    terminal = start()
    terminal.type("!")
    terminal.paste(f"echo fin''ished # {'x' * 1100}")
    terminal.wait("[paste")
    terminal.press(ENTER)
    terminal.wait("finished")
    terminal.press(UP)
    terminal.until(lambda: terminal.caret_row.startswith("› ![paste"))
    assert not server.exchanges


def test_the_bill_counts_attempts(start, server):
    terminal = start("--until", "true", "--attempts", "2")
    terminal.ask("go")
    terminal.send("/cost")
    terminal.wait("Requests:")
    assert int(re.search(r"Requests: (\d+)", terminal.text)[1]) >= 1


def test_an_approved_plan_goes_back_to_manual_though_shift_tab_passed_auto(start, server, project):
    server.play(["The plan.", WRITE])
    terminal = start("--permission-mode", "manual")
    terminal.press(SHIFT_TAB * 3)
    terminal.wait("plan ·")
    terminal.send("plan it")
    terminal.choose("Follow this plan?", 1)
    terminal.wait("Allow this?")
    assert not (project / "a.txt").exists()


def test_a_rewind_gives_back_the_whole_message_and_keeps_word_of_an_undo(start, server):
    server.play([WRITE])
    terminal = start()
    terminal.ask("write")
    terminal.send("/undo")
    terminal.choose("Go ahead?", 1)
    terminal.wait("Undone.")
    terminal.ask("next " * 50 + "ONE")
    terminal.ask("next " * 50 + "TWO")
    terminal.send("/rewind")
    terminal.wait("❯ next")
    terminal.press(DOWN + ENTER)
    terminal.until(lambda: terminal.caret_row.endswith("ONE"))
    terminal.ask(" again")
    assert "undid" in server.exchanges[-1].prompt
