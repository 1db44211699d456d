"""A copy is usable, never writes through, and gives its changes as a patch."""

import os
import random
from types import SimpleNamespace

import pytest
from support.turns import Project, tree

from finback.app.longwork.copy_agent import NoUndo
from finback.host import places
from finback.host.copies import Copies
from finback.host.leaks import leak
from finback.host.patches import patch
from finback.host.workspace import Workspace

REPOSITORY = """
git init -q -b main; mkdir -p app node_modules/lib; echo node_modules > .gitignore
seq 40 > app/a; echo dependency > node_modules/lib/x; git add .; git commit -qm first
"""


def copied(folder):
    copies = Copies(folder)
    copies.fill()
    return copies, Project(copies.roots[0])


@pytest.mark.parametrize("place", ["main", "main/app", "linked"])
def test_a_copy_has_the_uncommitted_work_and_a_git_of_its_own(tmp_path, place):
    main = Project(tmp_path / "main")
    main.user(REPOSITORY + "git worktree add -q ../linked; cp -r node_modules ../linked")
    original = Project(tmp_path / place)
    original.user('echo staged > s; git add s; echo untracked > u; ln -s "$PWD/u" absolute')
    status, before = original.user("git status -sb"), tree(tmp_path, skip=())
    copies, copy = copied(original.root)
    assert copy.user("git status -sb") == status
    assert copies.changes(copy.root) == []
    copy.user("echo new > absolute; git add -A; git commit -qm second; git gc -q")
    assert [change.path for change in copies.changes(copy.root)] == ["u"]
    copy.user('cd "$(git rev-parse --show-toplevel)"; grep dependency node_modules/lib/x')
    copy.user("""find "$(git rev-parse --show-toplevel)" -type f -exec chmod 600 {} + \
        -exec truncate -s 1 {} +""")
    assert tree(tmp_path, skip=()) == before
    copies.remove()
    assert os.listdir(places.cache_dir() / "copies") == []


@pytest.mark.parametrize("seed", range(5))
def test_the_patch_turns_the_original_into_the_copy(tmp_path, seed):
    original, dice = Project(tmp_path), random.Random(seed)
    original.user(REPOSITORY + "echo x | tee gone mode to_link to_folder; printf '\\0a' > binary")
    copies, copy = copied(tmp_path)
    edits = ";".join(
        f"{n}{dice.choice(['d', 's/$/x/', 'p'])}" for n in dice.sample(range(1, 41), 6)
    )
    copy.user(f"""
        sed -i '{edits}' app/a; printf 'no end' >> app/a; rm gone to_folder; chmod +x mode
        ln -sf app/a to_link; mkdir to_folder; printf 'a\\r\\nb\\r' > 'to_folder/名 "字"'
        touch empty; head -c 300 /dev/urandom >> binary; echo ignored > node_modules/new""")
    (tmp_path / ".git/patch").write_bytes(patch(copies.changes(copy.root)))
    original.user("git apply .git/patch")
    skip = (".git", "node_modules")
    assert tree(tmp_path, skip) == tree(copy.root, skip)
    assert not (tmp_path / "node_modules/new").exists()


def test_a_rewrite_that_keeps_size_and_time_is_a_change(tmp_path):
    Project(tmp_path).user("echo aaa > f; touch -d 2020-01-01 f")
    copies, copy = copied(tmp_path)
    copy.user("sleep 0.02; echo bbb > f; touch -d 2020-01-01 f")
    assert [change.after.data for change in copies.changes(copy.root)] == [b"bbb\n"]


def test_the_next_copy_removes_what_a_killed_process_left_but_not_a_live_ones(tmp_path):
    held, live = copied(tmp_path)
    (abandoned := places.cache_dir() / "copies/dead/1").mkdir(parents=True)
    copied(tmp_path)
    assert live.root.exists() and not abandoned.exists()
    held.remove()


async def test_a_repository_that_a_job_made_between_calls_is_known_at_the_next(tmp_path):
    undo, job = NoUndo(Workspace(tmp_path), "chat"), SimpleNamespace(running=False)
    undo.shells.append(SimpleNamespace(jobs={1: job}))
    async with undo.recording():
        job.running = True
    (tmp_path / "new/.git").mkdir(parents=True)
    job.running = False
    async with undo.recording():
        assert list(undo.repositories()) == [tmp_path / "new/.git"]


def test_ways_back_to_the_original_are_named(tmp_path, monkeypatch):
    site = tmp_path / ".venv/lib/python3.12/site-packages"
    site.mkdir(parents=True)
    (tmp_path / ".venv/pyvenv.cfg").touch()
    (site / "other.pth").write_text(f"{tmp_path}-sibling\n")
    assert leak(tmp_path, "pytest $PWD/tests") is None
    assert "the check names" in leak(tmp_path, f"pytest {tmp_path}/tests")
    (site / "__editable__.app.pth").write_text(f"{tmp_path}/src\n")
    assert "__editable__.app.pth" in leak(tmp_path, "pytest")
    monkeypatch.setenv("PYTHONPATH", f"/elsewhere:{tmp_path}")
    assert "PYTHONPATH" in leak(tmp_path, "pytest")
