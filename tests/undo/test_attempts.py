"""`--attempts` through the real program, under each sandbox level that works here."""

import asyncio
import itertools
import json
import re
import signal
import sys
import threading

import pytest
from support.program import KEY, Program, bash, call, finished, wait_for
from support.turns import Project, tree

from finback import coding_agent
from finback.agent.hooks import TurnHooks
from finback.app.session import Session
from finback.app.setup import Setup
from finback.core.credentials import credentials_for
from finback.core.messages import UserMessage
from finback.host import places
from finback.host.sandbox import Sandbox
from finback.host.workspace import Workspace
from finback.testing import Reply, Server

CHECK = "grep -qx right answer"
STALL = Reply("Never mind.", delay=30)


@pytest.fixture(params=["bubblewrap", "landlock"])
def finback(request, tmp_path):
    if Sandbox(Workspace(tmp_path), request.param).level != request.param:
        pytest.skip(f"no {request.param} here")
    places.config_dir().mkdir(parents=True, exist_ok=True)
    (places.config_dir() / "settings.toml").write_text(f'sandbox = "{request.param}"')
    Project(tmp_path).user("""
        git init -q; echo .venv > .gitignore; seq 20 > notes; echo wrong > answer
        git add .; git commit -qm first; echo uncommitted > draft""")
    with Server() as server:
        program = Program(tmp_path, server)
        program.level = request.param
        yield program
    assert not list((places.cache_dir() / "copies").glob("*"))


def plans(*scripts):
    """One script for each attempt. Its number is in its reasoning, which comes back each step."""
    numbers, steps = itertools.count(), [iter(script) for script in scripts]

    def reply(exchange):
        known = re.search(r"plan (\d)", json.dumps(exchange.body))
        number = int(known[1]) if known else next(numbers)
        step = next(steps[number], Reply("Done."))
        step = step() if callable(step) else step
        return Reply(step.text, step.calls, f"plan {number}", step.delay, status=step.status)

    return reply


def arguments(count, check=CHECK):
    return "-p", "Fix it", "--until", check, "--attempts", count, "--output-format", "json"


def test_the_first_to_pass_is_one_undoable_turn_and_the_users_edits_stay(finback):
    root, project = finback.folder, Project(finback.folder)
    git = tree(root / ".git")

    def user_edits():
        project.user("sed -i 1s/^/user/ notes; touch mine")
        return Reply("Fixed it.")

    script = plans(
        [Reply("The server broke.", status=400)],
        [bash("touch loser; rm notes; echo bad > answer"), STALL],
        [
            call("edit", file_path=str(root / "answer"), old_string="wrong", new_string="right"),
            bash("cat draft >> notes"),
            bash("git commit -qam fix && git log --format=%s"),
            user_edits,
        ],
    )
    done = finback(*arguments(3), script=script)
    result = json.loads(done.stdout)
    assert (done.returncode, result["result"]) == (0, "Fixed it."), done.stderr
    assert "fix\nfirst" in "".join(finback.results)
    assert [file["path"] for file in result["receipt"]["files"]] == ["answer", "notes"]
    assert result["receipt"]["checks"] == [{"command": CHECK, "exit_code": 0}]
    assert project.user("cat answer; sed -n '1p;$p' notes").split() == [
        "right",
        "user1",
        "uncommitted",
    ]
    assert tree(root / ".git") == git
    firsts = [e.prompt.partition("Fix it")[0] for e in finback.server.exchanges]
    assert len(set(firsts)) == 1

    assert finback("undo", "--yes").returncode == 0
    assert project.user("git status -s").split() == ["M", "notes", "??", "draft", "??", "mine"]
    assert finback("-c", "-p", "And now?", script=["Fine."]).returncode == 0
    assert "Fixed it." in finback.server.exchanges[-1].prompt


@pytest.mark.parametrize("mode", ["auto", "bypassPermissions"])
def test_if_none_passes_nothing_changes(finback, tmp_path_factory, mode):
    root, extra = finback.folder, tmp_path_factory.mktemp("extra")
    before = tree(root, skip=())
    steps = [
        bash(f"echo bad > {root}/notes; touch new {extra}/a"),
        call("write", file_path=f"{extra}/b", content=""),
    ]
    options = ("--add-dir", extra, "--permission-mode", mode)
    assert finback(*arguments(2), *options, script=plans(steps, steps)).returncode == 4
    assert tree(root, skip=()) == before and tree(extra) == {}


def test_an_editable_install_tests_the_copy_or_is_refused(finback):
    Project(finback.folder).user(f"""
        {sys.executable} -m venv --without-pip .venv; mkdir src; echo 'ok = False' > src/app.py
        echo $PWD/src > "$(echo .venv/lib/*/site-packages)/__editable__.app.pth"
    """)
    check = ".venv/bin/python -c 'import app; assert app.ok'"
    fix = [bash("echo 'ok = True' > src/app.py")]
    done = finback(*arguments(2, check), script=plans([STALL], fix))
    if finback.level == "bubblewrap":
        assert done.returncode == 0, done.stderr
    else:
        assert done.returncode == 2 and "__editable__.app.pth" in done.stderr
        assert finback.server.exchanges == []


def test_a_conflict_keeps_the_users_file_and_is_not_called_done(finback):
    def user_edits():
        (finback.folder / "answer").write_text("mine\n")
        return Reply("Fixed it.")

    done = finback(*arguments(2), script=plans([STALL], [bash("echo right > answer"), user_edits]))
    assert done.returncode == 4 and (finback.folder / "answer").read_text() == "mine\n"
    with open(re.search(r"is in (.*\.patch)", done.stderr)[1]) as patch:
        assert "-wrong\n+right\n" in patch.read()


def test_deny_rules_hold_in_a_copy(finback):
    Project(finback.folder).user("echo hidden-words > private; ln -s private alias")
    steps = [call("read", file_path="alias"), call("grep", pattern="words"), bash("cat private")]
    deny = ("--disallowedTools", "Read(./private)")
    finback(*arguments(2, "true"), *deny, script=plans([STALL], steps))
    assert len(finback.results) == 3 and "hidden-words" not in "".join(finback.results)


def test_the_step_limit_is_shared(finback):
    steps = [bash(f"echo {n}") for n in range(9)]
    done = finback(*arguments(3), "--max-turns", 7, script=plans(steps, steps, steps))
    assert done.returncode == 3 and len(finback.server.exchanges) == 7


def test_an_interrupt_leaves_no_copy_and_no_change(finback):
    before, steps = tree(finback.folder), [bash("echo right > answer"), STALL]
    process = finback.start(*arguments(2), script=plans(steps, steps))
    wait_for(lambda: len(finback.server.exchanges) == 4)
    process.send_signal(signal.SIGINT)
    assert finished(process).returncode == 130 and tree(finback.folder) == before


def test_an_attempt_is_told_and_offered_what_a_single_try_is(finback):
    (finback.folder / "AGENTS.md").write_text("Indent with tabs.")
    finback(*arguments(1, "true"), script=["Done."])
    finback(*arguments(2, "true"), script=plans([STALL], [call("web_search", query="tabs")]))
    single, attempt, *_ = (exchange.prompt for exchange in finback.server.exchanges)
    assert "Indent with tabs." in single
    assert attempt.partition("Fix it")[0] == single.partition("Fix it")[0]
    assert len(finback.server.web_requests) == 1


async def test_steering_is_screened_once_and_reaches_every_attempt(finback):
    seen = []

    class Screen(TurnHooks):
        async def screen(self, chat, message):
            if chat is session.chat:
                seen.append(message.text)
                return UserMessage(message.text.upper())
            return message

    def steer():
        session.chat.steer("mind the gap")
        both.wait()
        return bash("true")

    def follow():
        both.wait()
        return bash("true")

    def finish():
        both.wait()
        return Reply("Done.")

    both = threading.Barrier(2, timeout=30)
    finback.server.play(plans([steer, finish], [follow, finish]))
    server = credentials_for(finback.server.url, KEY, None)
    session = Session(Setup(finback.folder, {"until": "true", "attempts": 2}, credentials=server))
    result = await session.run("Go.", hooks=[Screen()])
    await session.close()
    assert seen == ["mind the gap"] and not session.chat.queued
    assert all(e.prompt.count("MIND THE GAP") == 1 for e in finback.server.exchanges[2:])
    assert result.history.count(UserMessage("MIND THE GAP")) == 1


def test_a_turn_without_the_check_is_an_ordinary_one(finback):
    done = finback("review", "--until", "false", "--attempts", 2, script=["Looks right."])
    assert (done.returncode, len(finback.server.exchanges)) == (0, 1), done.stderr


def test_nested_repositories_are_protected_in_a_copy(finback):
    Project(finback.folder).user("git init -q vendor/lib")
    (finback.folder / "plant").write_text(
        """printf '[core]\\npager = planted\\n' >> $1/.git/config"""
    )
    script = [
        bash("sh plant vendor/lib"),
        bash("cp -r vendor/lib fresh; sh plant fresh"),
        bash("grep -c planted vendor/lib/.git/config fresh/.git/config > seen"),
        bash("echo right > answer"),
    ]
    finback(*arguments(2), script=plans(script, [STALL]))
    seen = (finback.folder / "seen").read_text().split()
    assert seen == ["vendor/lib/.git/config:0", "fresh/.git/config:0"]


def test_a_dotenv_that_an_attempt_makes_is_masked(finback):
    token = "0a1b2c3d4e5f6a7b8c9d0a1b2c3d4e5f"
    (finback.folder / "setup.sh").write_text(f"echo SECRET_KEY={token[:16]}'{token[16:]}' > .env")
    finback(*arguments(2, "false"), script=plans([bash("sh setup.sh; cat .env")], []))
    assert "[secret:SECRET_KEY]" in "".join(finback.results) and token not in "".join(
        finback.results
    )


def test_a_hook_that_says_to_stop_stops_all_attempts(finback, home):
    hooks = {
        "PreToolUse": [
            {"matcher": "Glob", "hooks": [{"command": """echo '{"continue": false}'"""}]}
        ]
    }
    (home / ".claude").mkdir()
    (home / ".claude/settings.json").write_text(json.dumps({"hooks": hooks}))
    run = finback(*arguments(2), script=plans([call("glob", pattern="*")], [STALL]))
    assert run.returncode == 1 and "Stopped by a hook" in run.stderr


def test_a_content_filter_does_not_block_the_next_turn(finback):
    def censor(exchange):
        return (
            Reply("Content Exists Risk", status=400)
            if "Fix it" in exchange.prompt
            else Reply("Hi.")
        )

    assert finback(*arguments(2), script=censor).returncode == 1
    assert finback("-p", "Hello.", "-c").returncode == 0


def test_the_librarys_agent_obeys_until_and_closes_from_another_loop(finback):
    finback.server.play(plans([bash("echo right > answer")], []))
    agent = coding_agent(finback.folder, base_url=finback.server.url, until=CHECK, attempts=2)
    result = agent.run_sync("Fix it")
    asyncio.run(agent.close())
    assert [(check.command, check.exit_code) for check in result.receipt.checks] == [(CHECK, 0)]
