"""What undo covers, whose change it takes each to be, and what it says when it cannot help."""

import errno
import os
import shutil
import sqlite3
import time
from types import SimpleNamespace

import pytest
from support.turns import Project, tree

from finback.agent.tool import ToolOutput
from finback.core.effects import Action, Effects
from finback.core.errors import StorageError, ToolError
from finback.host.snapshots import prune, tracker, versions
from finback.host.snapshots.disposable import is_disposable
from finback.host.snapshots.notes import snapshots_dir
from finback.host.snapshots.store import Store, store_folder

LARGE = "truncate -s 26M"
WITH_A_JOB = SimpleNamespace(jobs={1: SimpleNamespace(running=True)})


async def write(project, path, text):
    action = Action("1", "write", {}, Effects(writes=(path,)))
    await project.undo.before_call(action)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    await project.undo.after_call(action, ToolOutput(""))


async def test_file_tools_are_covered_outside_and_in_disposable_folders(project, tmp_path):
    project.user("echo node_modules > .gitignore; mkdir node_modules")
    project.user("echo old | tee ../outside node_modules/lib.js")
    before = tree(tmp_path)
    async with project.in_turn():
        for path in ("../outside", "../new", "node_modules/lib.js", "new/deep/file"):
            await write(project, (project / path).resolve(), "agent")
        await project.call("chmod 700 .; echo shell >> node_modules/lib.js; chmod 755 .")
    await project.go("undo")
    assert tree(tmp_path) == before


async def test_what_the_user_saves_while_a_subagent_thinks_stays_theirs(project):
    subagent = Action("1", "subagent", {}, Effects())
    async with project.in_turn():
        await project.undo.before_call(subagent)
        project.user("touch one")
        await project.call("touch agent")
        project.user("touch two")
        await project.undo.after_call(subagent, ToolOutput(""))
    await project.go("undo")
    assert set(tree(project.root)) == {"one", "two"}


async def test_a_cancelled_call_is_recorded(project):
    async with project.in_turn():
        await project.undo.before_call(project.action("touch half"))
        project.user("touch half")
    project.user("touch mine")
    await project.go("undo")
    assert set(tree(project.root)) == {"mine"}


async def test_changes_while_a_job_runs_are_undone_only_by_name(project):
    project.user("echo data > victim")
    project.undo.shells.append(WITH_A_JOB)
    async with project.in_turn():
        await project.call("touch agent")
        project.user("rm victim; touch mine")
    assert project.left(await project.go("undo")) == {"victim": "unsure", "mine": "unsure"}
    await project.go("undo", "victim")
    assert set(tree(project.root)) == {"victim", "mine"}


async def test_a_folder_or_a_first_naming_keeps_what_may_be_the_users(project):
    project.user("seq 9 > app; echo old > notes")
    project.undo.shells.append(WITH_A_JOB)
    async with project.in_turn():
        await project.call("sed -i s/2/agent/ app; touch made")
        project.user("sed -i s/8/mine/ app; echo mine > notes; mkdir out; touch out/job")
    await project.go("undo", "app")
    assert project.user("grep -v '[0-9]' app") == "mine\n"
    await project.go("undo", ".")
    assert project.user("ls; grep -h mine app notes").split() == [
        "app",
        "notes",
        "out",
        "mine",
        "mine",
    ]
    await project.go("undo", "app", "out")
    assert project.user("ls; cat app") == "app\nnotes\n" + project.user("seq 9")


@pytest.mark.parametrize("folder", [".", "src"])
async def test_undoing_a_folder_moves_on_past_what_it_had_to_leave(project, folder):
    project.user("mkdir src")
    await project.turn("touch src/older")
    project.undo.shells.append(WITH_A_JOB)
    async with project.in_turn():
        await project.call("touch src/agent top; echo agent > src/both")
        project.user("touch src/mine")
    project.undo.shells.clear()
    await project.undo.turns()
    project.user("echo user > src/both")
    left = {"src/mine": "unsure", "src/both": "conflict"}
    assert project.left(await project.go("undo", folder)) == left
    await project.go("undo", folder)
    assert set(tree(project / "src")) == {"mine", "both"}
    await project.go("undo", "src/mine")
    assert set(tree(project / "src")) == {"both"}


async def test_what_another_finback_does_during_a_call_is_not_undone_with_it(project):
    other = Project(project.root, "other")
    async with project.in_turn(), project.undo.recording():
        project.user("touch ours")
        async with other.in_turn():
            await write(other, project / "theirs", "x")
    assert project.left(await project.go("undo")) == {"theirs": "unsure"}
    assert set(tree(project.root)) == {"theirs"}
    await other.go("undo")
    assert tree(project.root) == {}
    other.undo.close()


async def test_a_job_is_not_blamed_for_what_a_failed_snapshot_missed(project, monkeypatch):
    project.user("touch {1..20}")
    project.undo.shells.append(WITH_A_JOB)
    with monkeypatch.context() as patch:
        patch.setattr(versions, "MAX_FILES", 10)
        await project.turn("true")
    await project.turn("true")
    assert await project.undo.turns() == []


async def test_a_snapshot_that_failed_halfway_takes_nothing_for_new(project, monkeypatch):
    project.user("for n in {1..20}; do echo $n > $n; done")
    before, saved = tree(project.root), iter(range(12))
    save = Store.save

    def save_a_few(store, chunks):
        if next(saved, None) is None:
            raise OSError(errno.EIO, "failing disk")
        return save(store, chunks)

    monkeypatch.setattr(tracker, "_FILES_AT_ONCE", 5)
    with monkeypatch.context() as patch:
        patch.setattr(Store, "save", save_a_few)
        assert "failing disk" in await project.undo.problem()
    await project.turn("rm 1*; touch made")
    await project.go("undo")
    assert tree(project.root) == before


async def test_pythons_caches_do_not_keep_a_new_folder(project):
    await project.turn("mkdir -p new/__pycache__; touch new/a.py new/__pycache__/a.pyc")
    assert (await project.go("undo")).left == {}
    assert tree(project.root) == {}


async def test_a_long_text_is_one_hunk_and_is_still_merged(project):
    project.user("seq -f %080g 60000 > data")
    await project.turn("sed -i '5d; 500d' data")
    [file], _ = await project.undo.turn_changes()
    assert (file.change, file.removed) == ("modified", 0)
    project.user("echo mine >> data")
    await project.go("undo", "data:1")
    assert project.user("cat data") == project.user("seq -f %080g 60000; echo mine")


async def test_a_rewrite_with_the_same_size_and_time_is_seen(project):
    project.user("echo aaa > f; touch -d 2020-01-01 f")
    await project.turn("echo bbb > f; touch -d 2020-01-01 f")
    await project.go("undo")
    assert project.user("cat f") == "aaa\n"


async def test_more_changes_than_the_watchers_queue_holds(project):
    project.user("echo old > last")
    await project.turn("for n in {1..9000}; do : > a; : > b; done; echo new > last")
    await project.go("undo")
    assert project.user("ls; cat last") == "last\nold\n"


async def test_pipes_are_not_opened(project):
    project.user("mkfifo pipe")
    await project.turn("mkfifo another; touch f")
    assert (await project.go("undo")).left == {}
    assert not (project / "f").exists()


async def test_uncovered_counts_what_has_no_copy(project, tmp_path):
    project.user(f"""
        echo node_modules > .gitignore; mkdir -p src data node_modules/x/.git lib/.git/refs
        touch src/a node_modules/x/{{a,.git/b}} lib/{{a,.git/HEAD,.git/refs/main}} ../outside
        {LARGE} data/big""")
    paths = ["src", "node_modules", "node_modules/x", "lib", "lib/.git/refs", "data", ".", "none"]
    counts = [await project.undo.uncovered(project / path) for path in paths]
    assert counts == [0, 0, 0, 2, 1, 1, 3, 0]
    assert await project.undo.uncovered(tmp_path / "outside") == 1
    assert list(project.undo.oversized()) == [project / "data/big"]


async def test_a_file_that_has_just_grown_too_large_is_not_called_covered(project, tmp_path):
    project.user("touch plain linked; ln linked ../other-name")
    for name, grown in (("plain", "plain"), ("linked", "../other-name")):
        assert await project.undo.uncovered(project / name) == 0
        project.user(f"{LARGE} {grown}")
        assert await project.undo.uncovered(project / name) == 1


async def test_large_files_are_named_moved_back_and_never_silently_dropped(project):
    project.user(f"{LARGE} moved deleted; echo small > grown")
    await project.turn(f"mv moved elsewhere; {LARGE} grown made; rm deleted")
    assert list(project.undo.oversized()) == [project / "elsewhere"]
    plan = await project.go("undo")
    assert project.left(plan) == dict.fromkeys(["deleted", "grown", "made"], "unsaved")
    for paths in (["."], ["grown", "made"]):
        assert (await project.go("undo", *paths)).steps == []
    project.user("rm grown")
    await project.go("undo", "grown")
    assert project.user("ls; cat grown").split() == ["grown", "made", "moved", "small"]


async def test_a_renamed_git_folder_is_moved_back(project):
    project.user("git init -q; touch f; git add f; git commit -qm first")
    before = tree(project.root, skip=())
    await project.turn("mv .git backup")
    await project.go("undo")
    assert tree(project.root, skip=()) == before


@pytest.mark.parametrize("index", ["--index-version 2", "--index-version 4", "--split-index"])
def test_disposable_means_known_ignored_and_untracked(tmp_path, index):
    project = Project(tmp_path)
    project.user(f"""
        git init -q; printf '/a/node_modules\\n/b/node_modules\\ndata\\nbuild\\n' > .gitignore
        mkdir -p {{a,b,c}}/node_modules/lib data build a/build .venv a/__pycache__
        touch {{a,b,c}}/node_modules/lib/x a/build/CMakeCache.txt b/{{m,node}}
        echo '*' > .venv/.gitignore; git add -f b; git update-index {index}""")
    folders = (path for path in tree(tmp_path) if (tmp_path / path).is_dir())
    found = {path for path in folders if is_disposable(str(tmp_path / path))}
    assert found == {"a/node_modules", "a/build", ".venv", "a/__pycache__"}


async def test_files_that_only_came_into_view_are_not_the_turns(project):
    project.user("echo node_modules > .gitignore; mkdir node_modules; touch node_modules/x")
    await project.turn("rm .gitignore")
    await project.turn("touch f")
    for _ in range(2):
        await project.go("undo")
    assert set(tree(project.root)) == {".gitignore", "node_modules", "node_modules/x"}


@pytest.mark.skipif(os.geteuid() == 0, reason="root reads everything")
async def test_unreadable_paths_are_never_taken_for_missing_or_new(project):
    project.user("mkdir hidden shut ro; touch {hidden,shut,ro}/x f; chmod 0 hidden; chmod 555 ro")
    assert await project.undo.uncovered(project / "hidden") == 1
    await project.turn("chmod 755 hidden ro; chmod 0 shut f; rm ro/x; chmod 555 ro")
    await project.go("undo")
    assert set(tree(project.root)) == {"f", "hidden", "shut", "ro", "hidden/x", "shut/x", "ro/x"}
    assert project.user("stat -c %a ro") == "555\n"


async def test_a_home_folder_is_not_copied(home):
    project = Project(home)
    assert "home or root" in await project.undo.problem()
    assert await project.undo.uncovered(home / ".gitconfig") == 1
    project.undo.close()
    assert not snapshots_dir().exists()


async def test_over_the_limit_nothing_is_taken_for_new(project, monkeypatch):
    project.user("touch {1..20}")
    with monkeypatch.context() as patch:
        patch.setattr(versions, "MAX_FILES", 10)
        async with project.in_turn():
            assert "more than 10 files" in await project.undo.problem()
            await project.call("touch made")
        assert "more than 10 files" in (await project.undo.turn_changes())[1]
    await project.turn("touch later")
    for _ in range(2):
        await project.go("undo")
    assert len(tree(project.root)) == 21


async def test_a_snapshot_never_fills_the_disk(project, monkeypatch):
    project.user("head -c 3M /dev/urandom > data")
    usage = shutil.disk_usage(project.root)._replace(free=4 << 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert "free disk space" in await project.undo.problem()
    assert sum(file.stat().st_size for file in store_folder(project.root).iterdir()) < 1 << 20


def fill_disk(patch):
    def save(self, chunks):
        raise sqlite3.OperationalError(os.strerror(errno.ENOSPC))

    patch.setattr(Store, "save", save)


async def test_a_call_is_not_run_on_a_promise_that_failed(project, monkeypatch):
    assert await project.undo.problem() is None
    project.user("echo precious > f")
    fill_disk(monkeypatch)
    with pytest.raises(ToolError, match="No space left"):
        await project.call("rm f")
    assert "No space left" in await project.undo.problem()


async def test_a_call_whose_capture_failed_is_undoable_later(project, monkeypatch):
    project.user("echo precious > f")
    async with project.in_turn():
        await project.undo.before_call(project.action(""))
        project.user("rm f; echo new > g")
        with monkeypatch.context() as patch:
            fill_disk(patch)
            await project.undo.end_turn()
    await project.go("undo")
    assert project.user("ls; cat f") == "f\nprecious\n"


async def test_the_store_is_private_and_stays_within_its_cap(project, monkeypatch):
    monkeypatch.setattr(prune, "SWEEP_EVERY_BYTES", 1 << 20)
    monkeypatch.setattr(prune, "MAX_HISTORY_BYTES", 2 << 20)
    sums = []
    for _ in range(20):
        await project.turn("head -c 500000 /dev/urandom > f")
        sums.append(project.user("cksum f"))
    kept = len(await project.undo.turns())
    assert 3 <= kept <= 8
    for _ in range(kept):
        await project.go("undo")
    assert project.user("cksum f") == sums[-kept - 1]
    project.undo.close()
    assert (store_folder(project.root) / "store.db").stat().st_size < 5 << 20
    assert snapshots_dir().stat().st_mode & 0o077 == 0


async def test_old_stores_go_unless_they_are_open(tmp_path):
    closed, still_open, new = (Project(tmp_path / name) for name in "abc")
    for project in (closed, still_open):
        await project.turn("touch f")
    closed.undo.close()
    for project in (closed, still_open):
        os.utime(store_folder(project.root), (time.time() - 40 * 24 * 3600,) * 2)
    await new.turn("touch f")
    assert [store_folder(p.root).exists() for p in (closed, still_open)] == [False, True]
    still_open.undo.close()
    new.undo.close()


async def test_a_damaged_store_is_named_with_the_cure(project):
    await project.turn("touch f")
    project.undo.close()
    (store_folder(project.root) / "store.db").write_bytes(b"damaged" * 1000)
    assert f"delete {store_folder(project.root)}" in await project.undo.problem()
    with pytest.raises(StorageError, match="damaged"):
        await project.undo.plan("undo")
