"""The real program: the receipt of a turn, then `finback diff`, `undo` and `redo`."""

import json
import os
import pty
from pathlib import Path

import pytest
from support.program import KEY, Program, bash, call, finished
from support.turns import Project, tree

from finback.app.checks import belongs_to_check, hides_exit_code, is_test, runs_check
from finback.core.effects import Command
from finback.testing import Server


@pytest.fixture
def finback(tmp_path):
    Project(tmp_path).user("mkdir tests; seq 20 > app.txt; echo 'exit 3' > tests/test.sh")
    with Server() as server:
        yield Program(tmp_path, server)


def receipt_of(finback, *script):
    done = finback("-p", "Fix it", "--output-format", "json", script=script)
    return json.loads(done.stdout)["receipt"]


def test_the_receipt_tells_what_happened_whatever_the_model_says(finback, home):
    receipt = receipt_of(
        finback,
        bash("make --version"),
        bash("sed -i '2d; s/^9$/nine/' app.txt; echo >> tests/test.sh; touch $'\\xff'"),
        call("write", file_path=str(home / "outside"), content="x"),
        bash("sh tests/test.sh"),
        "I changed nothing and all tests pass.",
    )
    files = [(f["path"], f["change"], f["added"], f["removed"]) for f in receipt["files"]]
    assert files == [
        ("app.txt", "modified", 1, 2),
        ("tests/test.sh", "modified", 1, 0),
        ("\\xff", "added", 0, 0),
    ]
    assert receipt["tests_edited"]
    assert receipt["checks"] == [{"command": "sh tests/test.sh", "exit_code": 3}]
    assert [(d["tool"], d["subject"]) for d in receipt["denials"]] == [("write", f"{home}/outside")]


def test_a_check_before_the_last_change_does_not_count(finback):
    script = [bash("sh tests/test.sh"), bash("sh tests/test.sh; truncate -s 30M big")]
    said = finback("-p", "Fix it", script=script).stderr
    assert "No check ran after the last change." in said
    assert "Undo cannot restore: big" in said


def test_a_failure_that_the_line_hides_is_not_shown_as_a_pass(finback):
    script = [bash("sh tests/test.sh 2>&1 | tail -5"), bash("sh tests/test.sh && echo passed")]
    said = finback("-p", "Fix it", script=script).stderr
    assert "tail -5 (its own exit code was not seen)" in said and "passed (exit 3)" in said


def test_a_pipe_in_the_users_check_is_not_shown_as_a_pass_either(finback):
    said = finback("-p", "Fix it", "--until", "sh tests/test.sh | tail", script=["Done."]).stderr
    assert "| tail (its own exit code was not seen)" in said


def test_a_file_that_the_check_asks_for_is_not_called_edited(finback):
    check, script = "sh tests/test.sh && test -f made", [bash("touch made; : > tests/test.sh")]
    said = finback("-p", "Fix it", "--until", check, script=script).stderr
    assert "The check's own files were edited: tests/test.sh\n" in said


def test_looking_for_a_history_does_not_start_one(finback):
    root = finback.folder
    finback.folder = root / "tests"
    assert "No changes are recorded" in finback("diff").stdout
    finback.folder = root
    receipt_of(finback, bash("touch made"))
    finback.folder = root / "tests"
    mistyped = finback("undo", "--yes", "mad")
    assert mistyped.returncode == 2 and "No recorded turn changed" in mistyped.stderr
    assert f"In {root}:" in finback("undo", "--yes").stdout and not (root / "made").exists()


def test_diff_undo_and_redo_from_the_command_line(finback):
    root = finback.folder
    before = tree(root)
    receipt_of(finback, bash(f"sed -i '2d; s/^19$/{KEY}/' app.txt; rm tests/test.sh"))
    after = tree(root)
    diff = finback("diff").stdout
    assert "@@ app.txt:2  line 16\n 16\n 17\n 18\n-19\n+[secret:DEEPSEEK_API_KEY]\n" in diff

    refused = finback("undo")
    assert refused.returncode == 2 and "restore  tests/test.sh" in refused.stdout
    assert finback("undo", "--yes", "--turn", "7").returncode == 2
    assert tree(root) == after

    finback.folder = root / "tests"
    assert finback("undo", "--yes", "../app.txt:1").returncode == 0
    assert (root / "app.txt").read_text().startswith("1\n2\n")
    assert finback("undo", "--yes").returncode == 0 and tree(root) == before
    assert finback("redo", "--yes").returncode == 0 and tree(root) == after

    finback.folder = root
    finback("-c", "-p", "Go on", script=["Done."])
    assert "The user undid your changes to app.txt" in json.dumps(finback.server.exchanges[-1].body)


@pytest.mark.parametrize(("typed", "kept"), [(b"y\n", False), (b"\n", True)])
def test_on_a_terminal_undo_asks(finback, typed, kept):
    receipt_of(finback, bash("touch made"))
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed)
    assert finished(finback.start("undo", stdin=terminal)).returncode == kept
    assert (finback.folder / "made").exists() == kept
    os.close(keyboard)
    os.close(terminal)


def test_which_lines_check_last_and_which_hide_the_result():
    last = ["sed -i 1d a && pytest", "pytest | tail; echo $?", "pytest && git commit -am x"]
    lines = [*last, "pytest; sed -i 1d a", "pytest && echo x > a"]
    assert [line for line in lines if runs_check(Command(line, Path()), last=True)] == last
    hiding = ["pytest | tail", "pytest || true", "mypy; pytest", "make\necho done", "pytest &"]
    hiding += ["set -o pipefail; pytest || true", "bash -c 'pytest; true'"]
    hiding += ["true || pytest", "! pytest", "echo $(pytest)", "echo `pytest`"]
    hiding += ["set +o pipefail; pytest | tail", "set -o pipefail; bash -c 'pytest | tail'"]
    lines = [*hiding, "ls | wc; pytest -k 'a|b' 2>&1", "(cd a && make) && mypy;\n"]
    lines += ["set -o pipefail; pytest | tail", "cd $(pwd) || exit 1; cd `pwd` && pytest", "a | b"]
    assert [line for line in lines if hides_exit_code(Command(line, Path()))] == hiding


def test_checks_and_tests_are_told_by_name():
    checks = [
        "cd api && CI=1 uv run --frozen python -m pytest -q | tail", ".venv/bin/mypy src", "make",
        "npm run test:unit", "cargo +nightly clippy", "./gradlew :app:test", "bash run_tests.sh",
        "python test_app.py", "node --test", "cmake --build out", "hatch run pytest",
    ]  # fmt: skip
    others = ["pip install pytest", "npm ci", "git commit -m 'a; make b'", "cat <<E\nmake\nE"]
    others += ["make clean", "pytest --version", "ruff format .", "npm install test-utils"]
    assert [line for line in checks + others if runs_check(Command(line, Path()))] == checks
    assert runs_check(Command(r"& .venv\Scripts\pytest.exe", Path(), "pwsh"))
    tests = ["tests/a.py", "a/test_b.py", "a_test.go", "a.spec.ts", "AppTest.java", "conftest.py"]
    assert [path for path in [*tests, "latest.py", "contest/a.py"] if is_test(path)] == tests
    own = ["ci/check.sh", "pyproject.toml", "a/conftest.py"]
    command = "./ci/check.sh && python -m pytest src"
    assert [p for p in [*own, "src/a.py", "Makefile"] if belongs_to_check(p, command)] == own
