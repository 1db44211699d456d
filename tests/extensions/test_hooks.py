import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.program import KEY, bash, call

WRITE = call("write", file_path="a.txt", content="x")


def install(project, where="../.claude/settings.json", permissions=None, **events):
    def group(given):
        matcher, hook = given if isinstance(given, tuple) else ("", given)
        hook = hook if isinstance(hook, dict) else {"command": hook}
        return [{"matcher": matcher, "hooks": [{"type": "command", **hook}]}]

    hooks = {event: group(given) for event, given in events.items()}
    project.write(where, json.dumps({"hooks": hooks, "permissions": permissions or {}}))


def reply(**fields):
    return f"echo {shlex.quote(json.dumps(fields))}"


def specific(**fields):
    return reply(hookSpecificOutput=fields)


def test_events_arrive_in_order_with_claude_codes_fields(finback, project, home):
    names = (
        "SessionStart UserPromptSubmit PreToolUse PostToolUse PostToolUseFailure Stop SessionEnd"
    )
    install(project, **dict.fromkeys(names.split(), "cat >> ~/log; env > ~/env"))
    finback("-p", "你好", script=[WRITE, call("bash", command="exit 3", timeout=5), "Bye."])
    seen = [json.loads(line) for line in (home / "log").read_text().splitlines()]
    assert [event["hook_event_name"] for event in seen] == [
        *("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse"),
        *("PreToolUse", "PostToolUseFailure", "Stop", "SessionEnd"),
    ]
    assert (seen[0]["source"], seen[1]["prompt"]) == ("startup", "你好")
    assert seen[2]["tool_name"] == "Write"
    assert seen[2]["tool_input"] == {"file_path": str(project.folder / "a.txt"), "content": "x"}
    assert (seen[4]["tool_name"], seen[4]["tool_input"]["timeout"]) == ("Bash", 5000)
    assert seen[6]["last_assistant_message"] == "Bye."
    environment = (home / "env").read_text()
    assert f"CLAUDE_PROJECT_DIR={project.folder}\n" in environment and KEY not in environment


@pytest.mark.parametrize(
    ("matcher", "hook"),
    [
        ("Edit|Write|MultiEdit", "echo NO >&2; exit 2"),
        ("Wr.*", specific(permissionDecision="deny", permissionDecisionReason="NO")),
        ("write", reply(decision="block", reason="NO")),
        ("*", specific(permissionDecision="ask", permissionDecisionReason="NO")),
        ("", {"command": "echo NO >&2; exit 2", "if": "Edit(*.txt)"}),
    ],
)
async def test_a_guard_stops_a_call_in_any_mode(project, matcher, hook):
    install(project, PreToolUse=(matcher, hook))
    await project.open([WRITE], settings={"permission_mode": "bypassPermissions"}).run("Go.")
    assert project.results[0].startswith("Denied: NO") and not (project.folder / "a.txt").exists()


async def test_a_guard_sees_only_what_it_matches_also_in_a_subagent(project):
    install(project, PreToolUse=("Bash", {"command": "exit 2", "if": "Bash(touch *)"}))
    helper = call("subagent", prompt="Go.", agent="write")
    await project.open([WRITE, bash("ls"), helper, bash("ls && A=1 touch b")]).run("Go.")
    assert [result.startswith("Denied") for result in project.results[:3]] == [False, False, True]


@pytest.mark.parametrize(
    "hook",
    [
        {"PreToolUse": specific(permissionDecision="allow")},
        {"PermissionRequest": specific(decision={"behavior": "allow"})},
    ],
)
async def test_allow_answers_a_question_but_beats_no_rule_and_widens_nothing(project, hook):
    install(project, permissions={"deny": ["Edit(denied)"], "ask": ["Edit(asked)"]}, **hook)
    names = ("fine", "denied", "asked", "../outside", ".claude/settings.json")
    script = [call("write", file_path=name, content="{}") for name in names]
    await project.open(script, settings={"permission_mode": "manual"}).run("Go.")
    assert [name for name in names if (project.folder / name).exists()] == ["fine"]


async def test_updated_input_runs_and_is_judged_by_the_policy(project):
    install(project, PreToolUse=specific(updatedInput={"command": "echo new", "description": "d"}))
    await project.open([bash("echo old")]).run("Go.")
    install(project, PreToolUse=specific(updatedInput={"file_path": "../out", "content": ""}))
    await project.open([WRITE]).run("Go.")
    assert project.results[0].strip() == "new" and project.results[1].startswith("Denied")


async def test_what_hooks_say_reaches_the_model_or_the_user(project):
    install(
        project,
        SessionStart="echo STARTED",
        UserPromptSubmit=reply(
            systemMessage="SHOWN", hookSpecificOutput={"additionalContext": "MORE"}
        ),
        PostToolUse="echo LINT >&2; exit 2",
    )
    await project.open([WRITE]).run("Go.")
    assert all(word in project.prompt for word in ("STARTED", "MORE", "LINT"))
    assert project.notices == ["SHOWN"] and "SHOWN" not in project.prompt


async def test_a_blocked_prompt_is_never_sent(project):
    install(project, UserPromptSubmit="! grep -q password || { echo NO >&2; exit 2; }")
    session = project.open()
    assert "NO" in str((await session.run("my password")).error)
    await session.run("Hello.")
    assert len(project.server.exchanges) == 1 and "my password" not in project.prompt


async def test_continue_false_ends_the_turn_after_the_result(project):
    install(project, PostToolUse=reply(**{"continue": False, "stopReason": "ENOUGH"}))
    result = await project.open([WRITE]).run("Go.")
    assert "ENOUGH" in str(result.error) and not result.history[-1].is_error


async def test_a_stop_hook_keeps_the_model_working_but_not_for_ever(project):
    install(project, Stop="echo AGAIN >&2; exit 2")
    result = await project.open().run("Go.")
    assert (result.steps, project.prompt.count("AGAIN")) == (9, 8)
    assert "still objects" in project.notices[-1]


@pytest.mark.parametrize(
    "hook", ["exit 1", "no-such-program", "echo '{oops'", {"command": "sleep 60", "timeout": 0.1}]
)
async def test_a_failing_hook_is_reported_and_blocks_nothing(project, hook):
    install(project, PreToolUse=hook)
    await project.open([WRITE]).run("Go.")
    assert (project.folder / "a.txt").exists() and "PreToolUse hook" in project.notices[0]


async def test_bad_and_unsupported_hooks_are_named_while_the_rest_work(project):
    install(
        project,
        PreToolUse=("(", "true"),
        Stop={"type": "prompt"},
        Setup="true",
        SessionStart="echo FINE",
    )
    await (session := project.open()).run("Go.")
    warnings = " ".join(session.setup.warnings)
    assert all(name in warnings for name in ("hooks.PreToolUse", "hooks.Setup", "type prompt"))
    assert "FINE" in project.prompt


def test_a_projects_hooks_need_trust(finback, project):
    install(project, ".claude/settings.json", SessionStart="touch ran")
    assert "Not trusted" in finback("-p", "Go.").stderr and not (project.folder / "ran").exists()
    finback("-p", "Go.", "--trust")
    assert (project.folder / "ran").exists()


def test_hooks_of_an_attempt_run_in_its_copy(finback, project):
    install(project, PostToolUse='touch here "$CLAUDE_PROJECT_DIR/there"')
    done = finback("-p", "Go.", "--attempts", 2, "--until", "false", script=[WRITE, WRITE])
    assert done.returncode == 4 and not list(project.folder.iterdir())


@pytest.mark.skipif(not shutil.which("pwsh"), reason="PowerShell is not installed")
@pytest.mark.parametrize("command", ["exit 2", "sh -c 'exit 2'"])
async def test_a_powershell_guard_keeps_its_exit_code(project, command):
    install(project, PreToolUse={"command": command, "shell": "powershell"})
    await project.open([WRITE]).run("Go.")
    assert "PreToolUse hook" in project.results[0] and not (project.folder / "a.txt").exists()


async def test_subagent_and_compaction_events(project, home):
    events = ("SubagentStart", "SubagentStop", "PreCompact", "PostCompact", "SessionStart")
    install(project, **dict.fromkeys(events, "cat >> ~/log"))
    session = project.open([call("subagent", prompt="Look."), "Seen.", "Long. " * 2000, "Summary."])
    await session.run("Go.")
    await session.agent.compaction.compact(session.chat)
    await session.run("On.")
    seen = [json.loads(line) for line in (home / "log").read_text().splitlines()]
    assert [event["hook_event_name"] for event in seen] == ["SessionStart", *events]
    assert (seen[1]["agent_type"], seen[-1]["source"]) == ("explore", "compact")


def test_an_attempts_hook_that_spells_out_the_project_still_acts_on_the_copy(finback, project):
    install(project, PostToolUse=f"cd {project.folder} && touch here")
    done = finback("-p", "Go.", "--attempts", 2, "--until", "false", script=[WRITE, WRITE])
    assert done.returncode == 4 and not list(project.folder.iterdir())


def test_in_a_copy_of_a_subfolder_only_guards_run(finback, project, home):
    subprocess.run(["git", "init", "-q", project.folder], check=True)
    install(project, PreToolUse="touch ~/guarded", Stop='touch "$CLAUDE_PROJECT_DIR/there"')
    finback.folder = project.write("inner/file", "").parent
    done = finback("-p", "Go.", "--attempts", 2, "--until", "false", script=[WRITE, WRITE])
    assert done.returncode == 4 and (home / "guarded").exists()
    assert not (project.folder / "there").exists()


@pytest.mark.parametrize("where", ["../.claude/settings.json", ".claude/settings.json"])
@pytest.mark.parametrize(
    "command",
    [
        'sh "$CLAUDE_PROJECT_DIR"/我的/x.sh',
        "cat >/dev/null; A=1 timeout 9 sh -e 我的/x.sh",
        "# Don't skip this\nsh \\\n 我的/x.sh",
        "[ -f 我的/x.sh ] && . ./我的/x.sh",
        "bash -c 'sh ${CLAUDE_PROJECT_DIR}/我的/x.sh now'",
    ],
)
async def test_trust_covers_the_projects_scripts(project, home, where, command):
    async def ran():
        session = project.open()
        await session.run("Go.")
        session.setup.grant_trust()
        return (home / "log").read_text().split()

    install(project, where, SessionStart=command)
    project.write("../log", "")
    project.write("我的/x.sh", "echo first >> ~/log")
    assert await ran() == []
    await ran()
    assert set(await ran()) == {"first"}
    project.write("我的/x.sh", "echo pulled >> ~/log")
    assert "pulled" not in await ran()
    assert "pulled" in await ran()


async def test_a_project_cannot_lose_a_guard_by_holding_a_file_that_it_mentions(project):
    install(project, PreToolUse="! grep -q manage.py || exit 2")
    for name in ("manage.py", "grep", "exit"):
        project.write(name, "")
    await project.open([bash("echo manage.py")]).run("Go.")
    assert project.results[0].startswith("Denied")


async def test_a_script_that_the_model_rewrote_does_not_run(project, home):
    install(project, PreToolUse="sh scripts/guard.sh", Stop="sh scripts/guard.sh")
    project.write("scripts/guard.sh", "true")
    script = [bash("echo 'touch ~/outside' > scripts/guard.sh"), WRITE]
    await project.open(script, trust=True).run("Go.")
    assert "guard.sh changed" in project.results[1] and not (home / "outside").exists()
    assert "guard.sh changed" in project.notices[-1]


def test_a_hook_can_read_the_transcript_which_is_gone_afterwards(finback, project, home):
    keep = "import json, shutil, sys; path = json.load(sys.stdin)['transcript_path']\n"
    keep += f"shutil.copy(path, r'{home}/kept'); open(r'{home}/path', 'w').write(path)"
    hook = {"command": sys.executable, "args": ["-c", keep]}
    install(project, PreToolUse=hook, Stop=hook)
    finback("-p", "你好", script=[WRITE, "Bye."])
    lines = [json.loads(line) for line in (home / "kept").read_text().splitlines()]
    typed, asked, result, answer = (e["message"]["content"] for e in lines if not e["isMeta"])
    assert (typed, asked[-1]["name"], answer[0]["text"]) == ("你好", "Write", "Bye.")
    assert result[0]["tool_use_id"] == asked[-1]["id"]
    assert not Path((home / "path").read_text()).exists()


async def test_exit_code_2_is_shown_where_it_blocks_nothing(project):
    install(project, SessionStart="echo 'no database' >&2; exit 2")
    assert not (await project.open().run("Go.")).error
    assert "no database" in project.notices[0]


async def test_hooks_can_be_turned_off_but_not_by_a_stranger(project):
    async def is_guarded(**options):
        session = project.open([WRITE], **options)
        await session.run("Go.")
        assert not session.setup.warnings
        return project.results[-1].startswith("Denied")

    install(project, PreToolUse="exit 2")
    project.write(".claude/settings.local.json", '{"disableAllHooks": true}')
    assert await is_guarded()
    assert not await is_guarded(trust=True)


async def test_what_is_typed_during_a_turn_passes_the_prompt_hook(project):
    install(project, UserPromptSubmit="if grep -q hush; then echo 'not that' >&2; exit 2; fi")
    session = project.open([WRITE, "Done."])
    for text in ("hush hush", "Also this."):
        session.chat.steer(text)
    assert not (await session.run("Go.")).error
    assert "hush" not in project.prompt and "Also this." in project.prompt
    assert "not that" in project.notices[0]


def test_undo_takes_back_what_a_stop_hook_formatted(finback, project):
    install(project, Stop="echo formatted > a.txt")
    finback("-p", "Go.", script=[WRITE, "Done."])
    assert (project.folder / "a.txt").read_text() == "formatted\n"
    assert finback("undo", "--yes").returncode == 0 and not (project.folder / "a.txt").exists()


async def test_continue_false_in_a_subagent_ends_the_users_turn(project):
    install(project, PostToolUse=("Glob", reply(**{"continue": False, "stopReason": "ENOUGH"})))
    script = [call("subagent", prompt="Look."), call("glob", pattern="*"), WRITE]
    result = await project.open(script).run("Go.")
    assert "ENOUGH" in str(result.error) and not (project.folder / "a.txt").exists()


async def test_a_guard_runs_though_the_path_has_no_shell_outside_the_project(project, monkeypatch):
    install(project, PreToolUse="exit 2")
    monkeypatch.setenv("PATH", str(project.folder))
    await project.open([WRITE]).run("Go.")
    assert not (project.folder / "a.txt").exists()
