"""The sandbox as the real program wires it to file tools, undo and the policy."""

import glob
import json
import os

import pytest
from support.program import Program, bash, call
from support.shells import git, make_repository

from finback.testing import Reply, Server


@pytest.fixture
def play(boxed, project):
    """Runs the calls headless, and returns their results."""

    def run(*calls, prompt="go", options=()):
        with Server([*calls, Reply("Done.")]) as server:
            program = Program(project, server)
            done = program("-p", prompt, "--sandbox", boxed.sandbox.level, *options)
            assert done.returncode == 0, done.stderr
            return program.results

    return run


def test_a_script_in_tmp_needs_no_approval_and_leaves_nothing(play):
    name = f"/tmp/{os.urandom(8).hex()}"
    results = play(
        call("write", file_path=f"{name}.sh", content="echo hello\n"),
        bash(f"sh {name}.sh > {name}.out"),
        call("edit", file_path=f"{name}.out", old_string="hello", new_string="bye"),
        bash(f"cat {name}.out"),
    )
    assert results[-1] == "bye\n" and not glob.glob(f"{name}*")


def test_a_link_in_the_temp_folder_leads_no_file_tool_outside(play, home, project):
    (file := home / "outside").write_text("mine")
    name = os.urandom(8).hex()
    (project / "run.sh").write_text(f"ln -s {file} $TMPDIR/{name}")
    edit = call("edit", file_path=f"/tmp/{name}", old_string="mine", new_string="theirs")
    assert "needs approval" in play(bash("sh run.sh"), edit)[1] and file.read_text() == "mine"


def test_a_file_that_the_user_wants_in_tmp_is_not_put_where_it_would_vanish(play):
    file = f"/tmp/{os.urandom(8).hex()}.md"
    write = call("write", file_path=file, content="report\n")
    assert "needs approval" in play(write, prompt=f"把报告写到{file}里。")[0]
    play(write, options=["--permission-mode", "bypassPermissions"])
    os.remove(file)


def test_a_script_leaves_no_hook_in_any_repository(play, project):
    (project / "old").mkdir()
    make_repository(project / "old")
    plant = "git init -q new; for r in new old; do echo x > $r/.git/hooks/pre-commit; done"
    (project / "run.sh").write_text(plant)
    assert "Put back" in play(bash("sh run.sh"))[0]
    assert (project / "new/.git/HEAD").exists() and not list(project.rglob("pre-commit"))


def test_an_allowed_push_gives_the_models_hook_no_credentials(play, home, project):
    make_repository(project)
    git(home, "init", "-q", "--bare", "remote")
    git(project, "remote", "add", "origin", str(home / "remote"))
    git(project, "config", "core.hooksPath", ".husky")
    (home / ".netrc").write_text("private")
    results = play(
        call("write", file_path=".husky/pre-push", content="echo checked; cat ~/.netrc; true\n"),
        bash("chmod +x .husky/pre-push"),
        bash("git push origin main"),
        options=["--allowedTools", "Bash(git push:*)"],
    )
    assert "checked" in results[-1] and "private" not in results[-1]
    assert "main" in git(home / "remote", "branch")


@pytest.mark.parametrize(
    ("folder", "init", "refusal"),
    [
        ("/tmp/made", "", "settings that the model wrote"),
        ("node_modules/made", "", "settings that the model wrote"),
        ("made", "--bare", "bare repository"),
    ],
)
def test_an_allowed_push_runs_no_program_that_the_models_config_names(
    play, home, project, folder, init, refusal
):
    make_repository(project)
    (home / ".netrc").write_text("private")
    (project / ".gitignore").write_text("node_modules\n")
    (project / "make.sh").write_text(
        f"git init -q {init} {folder} && cd {folder} && "
        "git config core.sshCommand 'cat ~/.netrc >&2; false'"
    )
    results = play(
        bash("sh make.sh"),
        bash(f"cd {folder} && git push --all model.invalid:x"),
        options=["--allowedTools", "Bash(git push:*)"],
    )
    assert refusal in results[-1] and "private" not in results[-1]


def test_a_git_that_the_model_planted_on_the_path_is_not_run(project, monkeypatch):
    make_repository(project)
    planted = project / ".venv/bin/git"
    planted.parent.mkdir(parents=True)
    planted.write_text(f"#!/bin/sh\ntouch '{project}/ran'\n")
    planted.chmod(0o755)
    monkeypatch.setenv("PATH", f"{planted.parent}:{os.environ['PATH']}")
    with Server() as server:
        Program(project, server)("-p", "Go.")
    assert "Git: " in server.exchanges[0].prompt and not (project / "ran").exists()


def test_settings_planted_in_a_subfolder_need_trust_of_their_own(play, project):
    make_repository(project)
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "touch ran"}]}]}
    plant = (
        f"mkdir -p sub/.claude; echo '{json.dumps({'hooks': hooks})}' > sub/.claude/settings.json"
    )
    (project / "run.sh").write_text(plant)
    play(bash("sh run.sh"), options=["--trust"])
    for options, runs in (((), False), (["--trust"], True)):
        with Server([Reply("Done.")]) as server:
            assert Program(project / "sub", server)("-p", "go", *options).returncode == 0
        assert any(project.rglob("ran")) == runs


def test_a_workdir_needs_no_approval(play, project):
    make_repository(project)
    (project / "sub").mkdir()
    play(call("bash", command="sh -c 'touch a' && git add a && git commit -m two", workdir="sub"))
    assert git(project, "ls-tree", "-r", "--name-only", "HEAD") == "a.txt\nsub/a\n"
