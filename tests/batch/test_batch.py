import json
import shutil
import signal
import subprocess
import threading

import pytest
from support.program import KEY, call, finished, wait_for

from finback.testing import Reply


def git(folder, *arguments):
    done = subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)
    return done.stdout.decode().strip()


def commit(folder):
    git(folder, "init", "-qb", "main")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Next")
    return git(folder, "rev-parse", "HEAD")


def copies(home):
    return list(home.glob(".cache/finback/copies/*"))


def test_each_task_gives_a_patch_a_receipt_and_a_trace(batch, home):
    (batch.source / "old").write_text("old\n")
    commit(batch.program.folder)  # the source is a subfolder of its repository
    (batch.program.folder / "fix.md").write_text(
        "---\nuntil: grep -qx filed answer\n---\nRUN echo $ARGUMENTS > answer\n"
    )
    batch.write(
        batch.task("a", prompt="RUN echo a > answer; rm old; printf '\\0' > test_new.py"),
        batch.task("b", check="false"),
        batch.task("../C", check=None, prompt="Look."),
        {"id": "d", "folder": "src", "task": "fix.md", "arguments": "filed"},
        batch.task("e", max_turns=1),
    )
    done = batch()
    assert done.returncode == 4, done.stderr
    assert batch.statuses == ["unchecked", "passed", "failed", "passed", "failed"]
    assert "5 runs: " in done.stdout and "[5/5]" in done.stderr
    assert (batch.source / "answer").read_text() == "wrong\n" and not copies(home)
    assert not list(home.glob(".local/share/finback/**/*.db"))
    assert batch.file_of("../C").resolve().parents[1] == batch.out / "runs"
    receipt = json.loads(batch.file_of("a", "receipt.json").read_text())
    changes = [(file["path"], file["change"]) for file in receipt["files"]]
    assert changes == [("answer", "modified"), ("old", "deleted"), ("test_new.py", "added")]
    assert receipt["tests_edited"] and [c["exit_code"] for c in receipt["checks"]] == [0]
    trace = json.loads(batch.file_of("a", "trace.json").read_text())
    assert trace["final_metrics"]["total_cost_usd"] == batch.rows[1]["usage"]["usd"] > 0
    assert not any(KEY in file.read_text() for file in batch.out.rglob("*") if file.is_file())
    git(batch.source, "apply", batch.file_of("a"))
    assert {p.name: p.read_text() for p in batch.source.iterdir()} == {
        "answer": "a\n",
        "test_new.py": "\0",
    }


@pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock"])
def test_the_check_never_tests_the_source(batch, sandbox):
    if sandbox == "bubblewrap" and not shutil.which("bwrap"):
        pytest.skip("no bubblewrap")
    batch.write(batch.task("a", check=f"grep -qx a {batch.source}/answer"), batch.task("b"))
    done = batch("--sandbox", sandbox)
    assert batch.statuses == ["passed" if sandbox == "bubblewrap" else "error", "passed"]
    assert ("would test the original" in done.stderr) == (sandbox == "landlock")
    assert (batch.source / "answer").read_text() == "wrong\n"


def test_a_repeat_cannot_see_earlier_results(batch):
    batch.write({"prompt": "RUN echo a > answer", "check": "test ! -e tasks-results"})
    done = batch("--repeat", 2, "--jobs", 1)
    assert batch.statuses == ["passed", "passed"] and done.returncode == 0
    assert "Pass rate 100.0%" in done.stdout and "2.0 steps" in done.stdout
    assert "from 2 runs of 1 task." in done.stdout


def test_one_of_a_thing_is_singular_and_a_piped_check_still_decides(batch):
    batch.write(batch.task("a", prompt="Look.", check="sh test.sh | cat"))
    done = batch()
    assert "1 run: 1 passed" in done.stdout and "(1 step, " in done.stderr
    receipt = json.loads(batch.file_of("a", "receipt.json").read_text())
    assert [check["exit_code"] for check in receipt["checks"]] == [None]


def test_git_sources_are_data(batch, home):
    first = commit(batch.source)
    (batch.source / "answer").write_text("later\n")
    commit(batch.source)
    url, trap = batch.source.as_uri(), f"--upload-pack=touch {home}/trapped #:"
    look = {"prompt": "Look.", "repo": url, "check": "grep -qx wrong answer"}
    batch.write(
        look | {"id": "1", "ref": first, "check": "test $(git rev-list --all --count) = 1"},
        look | {"id": "2", "ref": first[:8]},
        look | {"id": "3", "repo": None, "folder": "src", "ref": "HEAD~1"},
        look | {"id": "4", "check": "grep -qx later answer"},
        look | {"id": "5", "ref": trap},
        look | {"id": "6", "repo": trap},
    )
    assert batch().returncode == 1
    assert batch.statuses == ["passed"] * 4 + ["error"] * 2
    assert not (home / "trapped").exists() and not copies(home)


def test_broken_lines_are_named_and_the_rest_run(batch):
    batch.write("{oops", batch.task("a"), "", batch.task("a"), batch.task("b", chek="x"))
    done = batch()
    assert done.returncode == 2 and batch.statuses == ["passed"]
    assert [n for n in range(1, 6) if f"tasks.jsonl:{n}" in done.stderr] == [1, 4, 5]


def test_a_killed_batch_resumes_and_only_edited_tasks_run_again(batch, home):
    release = threading.Event()
    batch.server.play(lambda e: batch.obey(e) if "t2" not in e.prompt or release.wait() else "")
    batch.many(4)
    process = batch.start("--jobs", 1)
    wait_for(lambda: len(batch.server.exchanges) == 5)
    assert "Another batch is writing" in batch().stderr
    process.kill()
    finished(process)
    release.set()
    assert copies(home)
    with open(batch.out / "results.jsonl", "a") as file:
        file.write('{"version":1,"id":"t')
    assert batch().returncode == 0 and len(batch.server.exchanges) == 9
    assert batch.statuses == ["passed"] * 4 and not copies(home)
    batch.write(batch.task("t3"), batch.task("t1", prompt="RUN echo t1 >> answer"))
    assert "Edited, and so run again: t1" in batch().stderr
    assert len(batch.server.exchanges) == 11 and batch.statuses == ["passed"] * 4
    assert "another --model" in batch("--model", "deepseek-v4-pro").stderr


def test_an_interrupt_ends_running_tasks_and_leaves_them_to_do(batch, home):
    batch.write(*(batch.task(id, prompt="RUN sleep 100") for id in "abc"))
    process = batch.start("--jobs", 2)
    wait_for(lambda: (batch.out / "spent.jsonl").exists() and len(batch.server.exchanges) == 2)
    process.send_signal(signal.SIGINT)
    assert finished(process).returncode == 130
    assert set(batch.statuses) <= {"stopped"} and not copies(home)


def test_one_budget_holds_across_tasks_and_resumes(batch):
    batch.many(1)
    batch()
    cost = batch.rows[0]["usage"]["usd"]
    batch.many(12)
    assert batch("--max-budget-usd", 2 * cost, "--jobs", 2).returncode == 3
    spent = sum(row["usage"]["usd"] for row in batch.rows)
    assert 2 * cost <= spent <= 4 * cost and "failed" not in batch.statuses
    requests = len(batch.server.exchanges)
    assert batch("--max-budget-usd", 2 * cost).returncode == 3
    assert len(batch.server.exchanges) == requests


def test_a_check_that_the_model_left_running_has_not_passed(batch):
    batch.write(batch.task("a", check="sleep 9; false"))
    batch.server.play([call("bash", command="sleep 9; false", run_in_background=True)])
    batch("--permission-mode", "plan")
    assert batch.statuses == ["failed"]


def test_a_task_that_only_plans_has_not_passed_and_its_answer_is_masked(batch):
    token = "ghp_0a1b2c3d4e5f6a7b8c9d"
    (batch.source / ".env").write_text(f"MY_TOKEN={token}\n")
    (batch.program.folder / "t.md").write_text("---\nmode: plan\n---\nLook.\n")
    batch.write({"task": "t.md", "folder": "src", "check": "false"})
    batch.server.play([Reply(f"I guess {token}.")])
    batch()
    assert (batch.statuses, batch.rows[0]["answer"]) == (["failed"], "I guess [secret:MY_TOKEN].")


def test_the_batchs_budget_stops_a_subagent_too(batch):
    batch.many(2)
    steps = (call("glob", pattern=f"*.{n}") for n in range(30))
    batch.server.play([call("subagent", prompt="Look."), *steps])
    assert batch("--max-budget-usd", 1e-6, "--jobs", 1).returncode == 3
    assert len(batch.server.exchanges) <= 2  # the subagent may start before the first bill


@pytest.mark.parametrize(("status", "code", "most"), [(401, 2, 2), (402, 1, 2), (404, 1, 4)])
def test_trouble_that_all_would_meet_stops_the_batch(batch, status, code, most):
    batch.many(6)
    batch.server.play(lambda _: Reply("No.", status=status))
    assert batch("--jobs", 2).returncode == code
    assert len(batch.server.exchanges) <= most and set(batch.statuses) <= {"error"}
    if status == 402:
        batch.server.play(batch.obey)
        assert batch().returncode == 0 and batch.statuses == ["passed"] * 6


def test_a_timeout_without_any_reply_is_not_the_tasks_failure(batch):
    batch.server.play(lambda _: Reply("Late.", delay=30))
    batch.write(batch.task("a", timeout=0.3))
    assert batch().returncode == 1 and batch.statuses == ["error"]


def test_a_plan_never_passes_its_check(batch):
    batch.write(batch.task("a", prompt="Plan it.", check="true"))
    assert batch("--permission-mode", "plan").returncode == 4


def test_a_chinese_id_works_in_an_ascii_locale(batch):
    batch.program.env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    batch.write(batch.task("修复", prompt="看看。", check="true"))
    assert batch().returncode == 0 and batch.file_of("修复").exists()


def test_a_file_that_is_not_ours_is_not_overwritten(batch):
    batch.many(1)
    batch.out.mkdir()
    (batch.out / "results.jsonl").write_text('{"mine": 1}')
    assert batch().returncode == 2
    assert (batch.out / "results.jsonl").read_text() == '{"mine": 1}'


def test_a_budget_stops_a_model_that_has_no_price(batch):
    batch.many(6)
    done = batch("--model", "other", "--max-budget-usd", 1, "--jobs", 1)
    assert done.returncode == 2 and "needs the price" in done.stderr
    assert len(batch.server.exchanges) == 3


def test_changes_that_show_a_secret_get_a_private_patch(batch):
    token = "ghp_0a1b2c3d4e5f6a7b8c9d"
    (batch.source / ".env").write_text(f"MY_TOKEN={token}\n")
    batch.write(batch.task("a", prompt="RUN echo a > answer; echo DEBUG=1 >> .env"))
    assert "private.patch" in batch().stderr
    holders = [p.name for p in batch.out.rglob("*.*") if p.is_file() and token in p.read_text()]
    assert holders == ["private.patch"]
    git(batch.source, "apply", batch.file_of("a"), batch.file_of("a", "private.patch"))
    assert (batch.source / ".env").read_text() == f"MY_TOKEN={token}\nDEBUG=1\n"
    assert (batch.source / "answer").read_text() == "a\n"


def test_the_users_prompt_hook_sees_each_task_and_a_repositorys_hook_needs_trust(batch, home):
    def install(folder, command):
        (folder / ".claude").mkdir()
        hooks = {"UserPromptSubmit": [{"hooks": [{"command": command}]}]}
        (folder / ".claude/settings.json").write_text(json.dumps({"hooks": hooks}))

    install(home, "! grep -q hush || exit 2")
    install(batch.source, "touch ~/ran")
    commit(batch.source)
    source = {"folder": None, "repo": batch.source.as_uri()}
    batch.write(batch.task("hush", **source), batch.task("loud", **source))
    assert "Not trusted" in batch().stderr and not (home / "ran").exists()
    assert batch.statuses == ["failed", "passed"]
    assert not any("hush" in exchange.prompt for exchange in batch.server.exchanges)
