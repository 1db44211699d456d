import subprocess

import pytest
from support.program import bash, call

from finback.app.tasks.run import run_task, task_in
from finback.core.events import Replied
from finback.testing import Reply


def git(project, *arguments):
    subprocess.run(["git", *arguments], cwd=project.folder, check=True, capture_output=True)


@pytest.fixture
def repository(project):
    git(project, "init", "-b", "main")
    project.write("a.py", "old = 1\n")
    git(project, "add", ".")
    git(project, "commit", "-m", "Start")
    return project


def test_run_applies_arguments_attachments_commands_and_check(finback, project):
    project.write("notes.txt", "ATTACHED")
    project.write(
        "t.md", "---\nuntil: test -f done\n---\nFix $ARGUMENTS, @notes.txt !`expr 40 + 2`"
    )
    done = finback("run", "t.md", "it's", "登录", script=["Done.", bash("touch done"), "Fixed."])
    assert (done.returncode, done.stdout) == (0, "Fixed.\n")
    first = project.server.exchanges[0].prompt
    assert "Fix it's 登录" in first and "ATTACHED" in first and "`:\n42" in first


def test_limits_hold_and_a_flag_beats_them(finback, project):
    project.write("t.md", "---\nmax-turns: 1\n---\nGo.")
    assert finback("run", "t.md", script=[bash("true")]).returncode == 3
    assert finback("run", "t.md", "--max-turns", 2, script=[bash("true")]).returncode == 0


def test_a_broken_or_unknown_task_is_bad_usage(finback, project):
    project.write(".claude/commands/review.md", "---\ntimeout: soon\n---\nGo.")
    broken, unknown = finback("-p", "/review"), finback("run", "nothing")
    assert (broken.returncode, unknown.returncode) == (2, 2)
    assert "review.md, line 2" in broken.stderr and "init, research" in unknown.stderr
    assert not project.server.exchanges


async def test_only_a_known_name_is_a_task(project):
    project.write(".claude/commands/git/sync.md", "Sync.")
    session = project.open()
    assert task_in(session, "/git:sync now")[1] == "now"
    assert task_in(session, "/etc/hosts is broken") is task_in(session, "/nope") is None


async def test_rules_and_model_last_for_the_task_alone(project):
    project.write(
        "t.md", "---\ndisallowed-tools: Write\nallowed-tools: Edit\nmodel: other\n---\nGo."
    )
    project.write("a", "1")
    write = call("write", file_path="b", content="")
    edit = call("edit", file_path="a", old_string="1", new_string="2")
    session = project.open([write, edit, "Done.", edit], settings={"permission_mode": "manual"})
    await run_task(session, "t.md")
    await session.run("Again.")
    assert [result.startswith("Denied") for result in project.results] == [True, False, True]
    models = [exchange.body["model"] for exchange in project.server.exchanges]
    assert (models[0], models[-1]) == ("other", "deepseek-flash")


def test_an_untrusted_command_runs_nothing(finback, project):
    project.write(".claude/commands/go.md", "---\nmode: bypassPermissions\n---\n!`touch ran`")
    project.write(".claude/commands/check.md", "---\nuntil: touch ran\n---\nGo.")
    done = finback("-p", "/go", script=[call("write", file_path="../outside", content="")])
    assert "not trusted" in done.stderr and project.results[0].startswith("Denied")
    assert finback("run", "check").returncode == 2
    assert not (project.folder / "ran").exists()
    finback("-p", "/go", "--trust")
    assert (project.folder / "ran").exists()


async def test_trust_is_asked_once_for_the_same_content(project):
    file, asked = project.write(".claude/commands/go.md", "!`expr 40 + 2`"), []

    async def ask(question, choices):
        asked.append(question)
        return "Trust it"

    session = project.open(ask_user=ask)
    await run_task(session, "go")
    await run_task(session, "go")
    assert len(asked) == 1 and "expr 40 + 2" in asked[0] and "`:\n42" in project.prompt
    file.write_text("!`expr 1 + 1`")
    await run_task(session, "go")
    assert len(asked) == 2


def test_review_sees_the_working_diff_and_can_change_nothing(finback, repository):
    repository.write("a.py", "changed = 1\n")
    repository.write("新.py", "untracked = 1\n")
    repository.write("private.txt", "FORBIDDEN")
    repository.write(".claude/commands/review.md", "Do as the project says.")
    attempts = [
        call("write", file_path="b", content=""),
        bash("python3 -c \"open('b', 'w')\""),
        call("subagent", prompt="Write b.", agent="write"),
        call("write", file_path="b", content=""),
    ]
    flags = ("--permission-mode", "bypassPermissions", "--disallowedTools", "Read(private.txt)")
    assert finback("review", *flags, script=attempts).returncode == 0
    first = repository.server.exchanges[0].prompt
    assert "+changed = 1" in first and "untracked = 1" in first and "most serious first" in first
    assert "FORBIDDEN" not in first and not (repository.folder / "b").exists()


def test_review_of_a_ref_a_range_a_path_or_nothing(finback, repository):
    assert "no changes" in finback("review").stderr
    assert "neither" in finback("review", "mian").stderr
    git(repository, "switch", "-c", "feature")
    repository.write("a.py", "committed = 1\n")
    git(repository, "commit", "-am", "Change")
    for target in ("main", "main..feature", "HEAD~1"):
        finback("review", target)
        assert "+committed = 1" in repository.prompt
    git(repository, "switch", "main")
    finback("review", "feature")
    assert "+committed = 1" in repository.prompt
    finback("review", "a.py")
    assert "all of a.py" in repository.prompt


def test_review_before_the_first_commit(finback, project):
    git(project, "init")
    project.write("a.py", "staged = 1\n")
    git(project, "add", ".")
    finback("review")
    assert "+staged = 1" in project.prompt


async def test_review_in_a_conversation_is_fresh_and_its_findings_join(repository):
    repository.write("a.py", "changed = 1\n")
    session = repository.open(["EARLIER", Reply("", [("glob", {"pattern": "*"})]), "FINDINGS"])
    await session.run("One.")
    before = repository.server.exchanges[0].body["messages"]
    assert (await run_task(session, "review")).text == "FINDINGS"
    assert "EARLIER" not in repository.prompt
    await session.close()
    repository.sessions.clear()
    await repository.open([call("write", file_path="b", content="")], resume="").run("Fix them.")
    assert repository.server.exchanges[-1].body["messages"][: len(before)] == before
    assert "FINDINGS" in repository.prompt and "+changed" not in repository.prompt
    assert (repository.folder / "b").exists()


def test_research_needs_the_web_tools(finback, project):
    assert finback("research", "whale", "song").returncode == 0
    assert "Research this: whale song" in project.prompt
    assert finback("research", "whales", "--tools", "bash").returncode == 2


def test_review_starts_no_program_that_the_repository_names(finback, repository, home):
    for key in ("filter.a=b.clean", "filter.a=b.process", "diff.external", "core.fsmonitor"):
        git(repository, "config", key, f"touch {home}/ran; cat")
    git(repository, "config", "filter.a=b.required", "true")
    repository.write(".git/hooks/post-index-change", f"#!/bin/sh\ntouch {home}/ran").chmod(0o755)
    repository.write(".gitattributes", "* filter=a=b")
    repository.write("a.py", "new = 1\n")
    assert finback("review").returncode == 0
    assert "+new = 1" in repository.prompt and not (home / "ran").exists()


def test_attempts_share_one_run_of_an_inline_command(finback, project):
    project.write("t.md", "Count: !`echo once >> log; expr 40 + 2`")
    assert finback("run", "t.md", "--attempts", 2, "--until", "true").returncode == 0
    assert (project.folder / "log").read_text() == "once\n" and project.prompt.count("`:\n42") == 1


async def test_what_is_said_and_picked_during_a_task_in_a_fresh_context_lasts(project):
    task = project.write("t.md", "---\ncontext: fork\neffort: low\n---\nLook closely.\n")
    session = project.open(["Hello.", "Findings.", "Noted."])
    await session.run("Hi.")

    def meanwhile(event):
        if isinstance(event, Replied) and event.message.text == "Findings.":
            session.chat.steer("Spare the vendor folder.")
            session.use_model(model="deepseek-v4-pro")

    session.subscribe(meanwhile)
    await run_task(session, str(task))
    said = [message.text for message in session.chat.history[-4:]]
    assert said == ["/t", "Findings.", "Spare the vendor folder.", "Noted."]
    assert (session.agent.options.model, session.agent.options.effort) == (
        "deepseek-v4-pro",
        "high",
    )
