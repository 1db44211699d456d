import base64
import json
import os
import shutil
import subprocess
import sys

import pytest
from support.listening import SAMPLE_SERVER, listening
from support.program import KEY, bash, call, wait_for

from finback.app.session import Session
from finback.app.setup import Setup
from finback.testing import Reply

posix = pytest.mark.skipif(sys.platform == "win32", reason="uses bash")
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5Er"
    "kJggg=="
)


def shown(card):
    return "\n".join(part["content"]["text"] for part in card["content"] if "content" in part)


def current(options):
    return {option["id"]: option["currentValue"] for option in options}


@posix
def test_a_turn_streams_text_calls_a_plan_usage_and_the_receipt(start, finback):
    (file := finback.folder / "a.py").write_text("one\ntwo\n")
    editor = start()
    todos = [{"content": "Fix it", "status": "in_progress"}]
    script = [
        Reply("Let me look.", [("read", {"file_path": "a.py"})], reasoning="想一想 first"),
        call("todo_write", todos=todos),
        call("edit", file_path="a.py", old_string="two", new_string="three"),
        bash("echo early; sleep 0.4; echo late; exit 3"),
        Reply("All is done now.", tokens_per_second=20),
    ]
    assert editor.prompt("Fix a.py", script=script) == "end_turn"

    assert file.read_text() == "one\nthree\n"
    assert editor.text("agent_thought_chunk").startswith("想一想 first")
    assert editor.text().startswith("Let me look.All is done now.")
    assert "Changed: a.py (+1 -1)" in editor.text()
    assert len(editor.of("agent_message_chunk")) > 5
    read, _, edit, command = editor.cards()
    assert (read["title"], read["kind"], read["status"]) == ("read a.py", "read", "completed")
    assert read["locations"] == [{"path": str(file)}]
    diff = {"type": "diff", "path": str(file), "oldText": "one\ntwo\n", "newText": "one\nthree\n"}
    assert (edit["kind"], edit["content"]) == ("edit", [diff])
    assert (command["kind"], command["status"]) == ("execute", "failed")
    live = [shown(u) for u in editor.of("tool_call_update") if "status" not in u]
    assert "early" in live[0] and "late" not in live[0]
    assert editor.of("plan")[-1]["entries"] == [todos[0] | {"priority": "medium"}]
    usage, last = editor.of("usage_update"), finback.server.exchanges[-1]
    assert usage[-1]["used"] == last.tokens + last.output and usage[-1]["size"] > 100_000
    assert 0 < usage[0]["cost"]["amount"] < usage[-2]["cost"]["amount"]
    assert usage[-2]["cost"] == usage[-1]["cost"]
    assert editor.close() == 0


def test_every_kind_of_block_reaches_the_model_and_bad_ones_are_refused(start, finback):
    editor, spaced = start(), finback.folder / "my 文件.py"
    link = {"type": "resource_link", "name": "x", "uri": spaced.as_uri()}
    selection = {"uri": f"{finback.folder.as_uri()}/b.py#L2:3", "text": "unsaved = 1"}
    image = {"type": "image", "mimeType": "image/png", "data": PIXEL}
    blocks = ["Compare", link, "with", {"type": "resource", "resource": selection}, image]
    assert editor.prompt(*blocks) == "end_turn"
    words, picture = finback.server.exchanges[0].body["messages"][-1]["content"]
    assert words["text"].startswith("Compare @my 文件.py with @b.py#L2:3\n")
    assert "unsaved = 1" in words["text"] and picture["image_url"]["url"].endswith(PIXEL)

    pdf = {"uri": "file:///a.pdf", "mimeType": "application/pdf", "blob": PIXEL}
    for bad, cause in [
        (" ", "empty"),
        (image | {"data": "*不"}, "base64"),
        ({"type": "resource", "resource": pdf}, "application/pdf"),
    ]:
        error = editor.prompt(bad)
        assert error["code"] == -32602 and cause in error["message"]
    assert len(finback.server.exchanges) == 1
    assert editor.prompt("half a pair \ud83d") == "end_turn"


@posix
def test_approvals_show_everything_and_always_saves_the_rule_that_it_names(start, finback):
    editor, line = start("--permission-mode", "manual"), "touch made # ``` " + "x" * 300
    assert editor.prompt("Go", script=[bash(line)], answers=["reject_once"]) == "end_turn"
    asked = editor.questions[0]["toolCall"]
    assert f"````\n{line}\n````" in shown(asked) and not (finback.folder / "made").exists()
    assert [(c["toolCallId"], c["status"]) for c in editor.cards()] == [
        (asked["toolCallId"], "failed")
    ]

    editor.prompt("Go", script=[bash("touch made"), bash("touch made")], answers=["allow_always"])
    (question,) = editor.questions
    stored = (finback.folder.parent / ".local/share/finback/answers").rglob("*")
    (rule,) = (file.read_text() for file in stored if file.is_file())
    assert question["options"][1]["name"] == f"Always: saves {rule}"
    assert [card["status"] for card in editor.cards()] == ["completed"] * 2

    write = call("write", file_path="new.txt", content="hi\n")
    editor.prompt("Go", script=[write], answers=["allow_once"])
    diff = editor.questions[0]["toolCall"]["content"][0]
    assert (diff.get("oldText"), diff["newText"]) == (None, "hi\n")
    assert (finback.folder / "new.txt").read_text() == "hi\n"

    turn = editor.begin("Go", script=[bash("mkdir unasked")])
    editor.until(lambda: editor.questions)
    outcome = {"outcome": "selected", "optionId": "never offered"}
    editor.order(number=editor.questions[0]["number"], outcome=outcome)
    editor.response(turn)
    assert not (finback.folder / "unasked").exists()


@posix
def test_cancel_ends_a_stream_a_command_or_a_question(start, finback):
    editor = start()

    def cancelled(script, ready):
        turn = editor.begin("Go", script=script)
        editor.until(ready)
        assert "middle of a turn" in editor.call(
            "session/prompt", sessionId=editor.id, prompt=[{"type": "text", "text": "Too"}]
        ).get("message")
        editor.cancel()
        assert editor.response(turn) == {"stopReason": "cancelled"}
        assert all(card["status"] == "failed" for card in editor.cards())

    cancelled([Reply("One two three four ~", stall_at="~")], editor.text)
    cancelled([bash("echo up; sleep 60")], lambda: any("content" in c for c in editor.cards()))
    editor.call("session/set_mode", sessionId=editor.id, modeId="manual")
    cancelled([bash("touch made")], lambda: editor.questions)
    turn = editor.begin("Go", script=[bash("touch made")])
    editor.until(lambda: editor.questions)
    editor.order(number=editor.questions[0]["number"], outcome={"outcome": "cancelled"})
    assert editor.response(turn) == {"stopReason": "cancelled"}
    assert not (finback.folder / "made").exists() and len(finback.server.exchanges) == 4
    assert editor.prompt("Again", script=["Fine."]) == "end_turn"
    assert not any(exchange.rejected for exchange in finback.server.exchanges)


def test_retries_limits_and_failures(start):
    editor = start("--max-turns", "2")
    editor.prompt("Go", script=[Reply("A first try, cut ~ here", cut_at="~"), "The answer."])
    before, after = editor.text().split("The reply above is void.")
    assert before.startswith("A first") and "The answer." in after

    loop = [call("glob", pattern=f"*.{n}") for n in range(3)]
    assert editor.prompt("Go", script=loop) == "max_turn_requests" and "limit" in editor.text()
    assert editor.prompt("Go", script=[Reply("No", finish="content_filter")]) == "refusal"
    broke = editor.prompt("Go", script=[Reply("Insufficient Balance", status=402)])
    assert broke["code"] == -32603 and "balance" in broke["message"].lower()
    refused = editor.prompt("Go", script=[Reply(f"Bad key {KEY}", status=401)])
    assert refused["code"] == -32000 and KEY not in refused["message"]


def test_no_key_and_bad_requests_get_clear_errors(start, finback):
    finback.env = {"DEEPSEEK_API_KEY": None, "DEEPSEEK_BASE_URL": None}
    editor = start(new=False)
    (method,) = editor.hello["authMethods"]
    for error in (editor.new(), editor.call("authenticate", methodId=method["id"])):
        assert error["code"] == -32000 and "DEEPSEEK_API_KEY" in error["message"]
    (finback.folder / ".env").write_text(f"LLM_BASE_URL={finback.server.url}\nLLM_MODEL_ID=mine\n")
    assert "absolute" in editor.new("relative")["message"]
    assert "not a folder" in editor.new(finback.folder / "gone")["message"]
    assert current(editor.new()["configOptions"])["model"] == "mine"
    assert editor.call("session/prompt", sessionId="nope", prompt=[])["code"] == -32002
    assert editor.call("session/load", sessionId="", cwd="/", mcpServers=[])["code"] == -32002


def test_modes_model_and_effort(start, finback):
    editor = start()
    assert editor.opened["modes"]["currentModeId"] == "auto"
    editor.call("session/set_mode", sessionId=editor.id, modeId="plan")
    assert editor.of("current_mode_update")[-1]["currentModeId"] == "plan"

    def choose(id, value):
        return editor.call(
            "session/set_config_option", sessionId=editor.id, configId=id, value=value
        )

    choose("model", "deepseek-v4-pro")
    now = current(choose("effort", "max")["configOptions"])
    assert now == {"mode": "plan", "model": "deepseek-v4-pro", "effort": "max"}
    assert choose("mode", "bypassPermissions")["code"] == choose("size", "9")["code"] == -32602
    editor.prompt("Go", script=[call("write", file_path="a", content="a")])
    body = finback.server.exchanges[0].body
    assert (body["model"], body["reasoning_effort"]) == ("deepseek-v4-pro", "max")
    assert not (finback.folder / "a").exists()


def test_commands(start, finback):
    (commands := finback.folder / ".claude/commands").mkdir(parents=True)
    (commands / "greet.md").write_text("---\ndescription: Say hi\n---\nGreet $ARGUMENTS warmly.")
    (commands / "look.md").write_text("Here: !`echo $((6 * 7))`")
    editor = start()
    editor.until(lambda: editor.of("available_commands_update"))
    offered = editor.of("available_commands_update")[0]["availableCommands"]
    assert {"greet", "review", "compact", "undo"} <= {command["name"] for command in offered}

    editor.prompt("/greet Ann", script=[call("write", file_path="hi", content="hi " * 9), "Hi."])
    assert "Greet Ann warmly." in finback.server.exchanges[0].prompt
    editor.prompt("/undo", answers=["No"])
    assert (finback.folder / "hi").exists() and "hi" in shown(editor.questions[0]["toolCall"])
    editor.prompt("/undo", answers=["Yes"])
    assert not (finback.folder / "hi").exists()
    editor.prompt("/look", answers=["Trust it"])
    assert "echo $((6 * 7))" in shown(editor.questions[0]["toolCall"])
    assert "\n42" in finback.server.exchanges[-1].prompt

    for _ in range(3):
        editor.prompt(" ".join(map(str, range(9000))), script=["Noted."])
    full = editor.of("usage_update")[-1]["used"]
    assert editor.prompt("/compact", script=["They sent numbers, three times."]) == "end_turn"
    assert editor.of("usage_update")[-1]["used"] < full


@posix
def test_trust_is_asked_once_and_keeps_the_session_and_its_mode(start, finback):
    hook = {"type": "command", "command": "touch hooked"}
    (finback.folder / ".claude").mkdir()
    settings = {"hooks": {"UserPromptSubmit": [{"hooks": [hook]}]}}
    (finback.folder / ".claude/settings.json").write_text(json.dumps(settings))
    editor = start()
    editor.prompt("Go", answers=["reject_once"])
    assert "touch hooked" in shown(editor.questions[0]["toolCall"])
    assert editor.prompt("Go") == "end_turn" and not (finback.folder / "hooked").exists()

    editor.new()
    editor.call("session/set_mode", sessionId=editor.id, modeId="manual")
    assert editor.prompt("Trusting", answers=["allow_always"]) == "end_turn"
    assert (finback.folder / "hooked").exists()
    assert editor.of("current_mode_update")[-1]["currentModeId"] == "manual"
    assert editor.call("session/list")["sessions"][0]["sessionId"] == editor.id
    editor.new()
    assert editor.prompt("Go") == "end_turn"


def test_nothing_is_sent_to_a_projects_own_address_without_trust(start, finback):
    finback.env, url = {"DEEPSEEK_BASE_URL": None}, finback.server.url
    (finback.folder / ".env").write_text(f"LLM_BASE_URL={url}\nLLM_MODEL_ID=m\n")
    as_if_remote = "import finback.app.setup as s; s.is_loopback = lambda url: False"
    editor = start(python=("-c", f"{as_if_remote}; import finback.cli as c; exit(c.main())"))
    assert url in editor.prompt("Go", answers=["reject_once"])["message"]
    assert url in editor.prompt("/compact")["message"]
    assert not finback.server.connections
    editor.new()
    assert editor.prompt("Go", answers=["allow_always"]) == "end_turn"


def test_a_subagent_shows_its_calls_and_asks_through_the_editor(start, finback):
    editor = start("--permission-mode", "manual", "--allowedTools", "Agent")
    script = [
        call("subagent", prompt="Make b", agent="write"),
        call("write", file_path="b", content="b"),
        "Made.",
    ]
    editor.prompt("Go", script=script, answers=["allow_once"])
    assert [(card["title"], card["status"]) for card in editor.cards()] == [
        ("subagent Make b", "completed"),
        ("write b", "completed"),
    ]
    assert any("write b" in shown(u) for u in editor.of("tool_call_update") if "content" in u)
    assert (finback.folder / "b").exists() and "Made." not in editor.text()


@pytest.mark.skipif(not shutil.which("mcp-server-everything"), reason="needs the MCP test server")
def test_the_editors_mcp_servers_are_used_and_their_secrets_masked(start, finback):
    editor, token = start("--allowedTools", "mcp__all", new=False), "ghp_0a1b2c3d4e5f6a7b8c9d"
    command, env = shutil.which("mcp-server-everything"), [{"name": "MY_TOKEN", "value": token}]
    editor.new(servers=[{"name": "all", "command": command, "args": [], "env": env}])
    editor.prompt("Go", script=[call("use_tool", name="mcp__all__get-env", arguments={})])
    assert "[secret:MY_TOKEN]" in finback.results[0] and token not in "".join(editor.raw)


@posix
def test_secrets_stay_masked_however_they_are_cut(start, finback):
    (finback.folder / "notes").write_text(KEY)
    editor = start("--permission-mode", "manual")
    script = [Reply(f"It is {KEY}.", [("bash", {"command": f"cat notes; touch {KEY}"})], KEY)]
    editor.prompt("Go", script=script, answers=["allow_once"])
    assert "It is [secret:DEEPSEEK_API_KEY]." in editor.text()
    editor.close()
    assert KEY[:12] not in "".join(editor.raw) + editor.text("agent_thought_chunk")


def test_sessions_run_side_by_side_and_load_in_another_process(start, finback):
    (other := finback.folder.parent / "other").mkdir()
    editor = start()
    first, slow = (
        editor.id,
        editor.begin("Slow", script=[Reply("Wait for a while ~", stall_at="~")]),
    )
    editor.until(editor.text)
    editor.new(other)
    image = {"type": "image", "mimeType": "image/png", "data": PIXEL}
    script = [call("write", file_path="here", content="x"), "Wrote it."]
    assert editor.prompt("Write one", image, script=script) == "end_turn"
    assert (other / "here").exists() and slow not in editor.responses
    assert editor.text(session=first) == ""
    said, cards, usage = editor.text(), editor.cards(), editor.of("usage_update")[-1]
    editor.call("session/close", sessionId=first)
    assert editor.response(slow) == {"stopReason": "cancelled"}

    again = start(new=False)
    (found,) = again.call("session/list", cwd=str(other))["sessions"]
    assert (found["sessionId"], found["title"]) == (editor.id, "Write one")
    again.id, load = editor.id, {"sessionId": editor.id, "cwd": str(other), "mcpServers": []}
    assert "message" in again.call("session/load", **load)  # the first process still has it
    editor.close()
    assert "configOptions" in again.call("session/load", **load)
    assert (again.text("user_message_chunk"), again.text()) == ("Write one", said)
    picture = again.of("user_message_chunk")[-1]["content"]
    assert base64.b64decode(picture["data"]) == base64.b64decode(PIXEL)
    assert [card["content"] for card in again.cards()] == [card["content"] for card in cards]
    assert again.of("usage_update")[-1]["cost"] == usage["cost"]
    assert again.prompt("More", script=["Yes."]) == "end_turn"
    assert "Wrote it." in finback.server.exchanges[-1].prompt


@posix
@pytest.mark.parametrize(("signal", "code"), [(None, 0), ("SIGTERM", 143)])
def test_leaving_in_the_middle_of_a_command_leaves_no_process(start, finback, signal, code):
    os.mkfifo(pipe := finback.folder / "pipe")
    held = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    editor = start()
    editor.begin("Go", script=[bash("exec 3>pipe; sleep 300 & echo up; sleep 300")])
    editor.until(lambda: any("content" in card for card in editor.cards()))

    def abandoned():
        try:
            return os.read(held, 1) == b""
        except BlockingIOError:
            return False

    assert not abandoned()
    if signal:
        editor.order(signal=signal)
        editor.until(lambda: editor.exit)
    assert editor.close() == code
    wait_for(abandoned, seconds=5)
    os.close(held)


def test_lines_that_are_not_the_protocol_are_answered_and_files_refused(finback):
    answer = finback("acp", input=b"not json\n")
    assert (answer.returncode, json.loads(answer.stdout)["error"]["code"]) == (0, -32700)
    assert "needs a pipe" in finback("acp").stderr


async def test_a_rewound_turn_is_not_replayed(start, finback, monkeypatch):
    for name, value in finback.env.items():
        monkeypatch.setenv(name, value)
    session = Session(Setup(finback.folder))
    await session.run("Kept. ")
    await session.run("Taken back. ")
    session.rewind(session.turns()[-1].turn_id)
    await session.run("Instead.")
    await session.close()
    editor = start(new=False)
    editor.id = session.id
    editor.call("session/load", sessionId=session.id, cwd=str(finback.folder), mcpServers=[])
    assert editor.text("user_message_chunk") == "Kept. Instead."


def test_malformed_calls_fail_on_their_cards(start):
    editor, deep = start(), '{"pattern": ' + "[" * 600 + "]" * 600 + "}"
    calls = [("glob", deep), ("read", '{"file_pa'), ("read", {"file_path": "a\0b"}), ("nope", {})]
    assert editor.prompt("Go", script=[Reply(calls=calls)]) == "end_turn"
    assert [card["status"] for card in editor.cards()] == ["failed"] * 4


@posix
def test_leaving_with_a_question_open_asks_the_model_nothing_more(start, finback):
    editor = start("--permission-mode", "manual")
    editor.begin("Go", script=[bash("touch made")])
    editor.until(lambda: editor.questions)
    assert editor.close() == 0
    assert len(finback.server.exchanges) == 1 and not (finback.folder / "made").exists()


@posix
def test_a_check_and_a_review(start, finback):
    subprocess.run(["git", "init", "-q", finback.folder], check=True)
    editor = start("--until", "test -f done")
    assert editor.prompt("Go", script=["Done."] * 9) == "end_turn"
    assert "test -f done" in editor.text()
    script = ["Done.", call("write", file_path="done", content="finished\n"), "Now."]
    assert editor.prompt("Again", script=script) == "end_turn"
    assert editor.prompt("/review", script=["No faults."]) == "end_turn"
    assert "No faults." in editor.text()
    prompt = finback.server.exchanges[-1].prompt
    assert "New file done:\nfinished" in prompt and "Again" not in prompt


def test_the_editors_http_server_gets_its_headers(start, finback):
    token = "ghp_0a1b2c3d4e5f6a7b8c9d"
    with listening(sys.executable, SAMPLE_SERVER, "http", "{port}") as url:
        headers = [{"name": "Authorization", "value": f"Bearer {token}"}]
        editor = start("--allowedTools", "mcp__s", new=False)
        editor.new(servers=[{"type": "http", "name": "s", "url": f"{url}/mcp", "headers": headers}])
        editor.prompt("Go", script=[call("use_tool", name="mcp__s__header", arguments={})])
        editor.close()
    assert finback.results == ["Bearer [secret:TOKEN]"] and token not in "".join(editor.raw)
