"""Undo, redo, diff and rewind, by turn, path and hunk."""

import os

import pytest
from support.turns import Project, tree

from finback.app.undo_text import diff_lines, plan_lines
from finback.core.errors import ConfigError
from finback.core.secrets import Secrets


async def diff_text(project, *paths):
    turn, files = await project.undo.diff(Secrets(), paths)
    return "\n".join(diff_lines(turn, files, project.undo.workspace))


async def test_undo_and_redo_walk_through_the_turns(project):
    for n in "123":
        await project.turn(f"echo {n} >> f")
    await project.turn("true")
    seen = []
    for direction in ["undo"] * 4 + ["redo"] * 4:
        await project.go(direction)
        seen.append(project.user("cat f | tr -d '\n'"))
    assert seen == ["12", "1", "", "", "1", "12", "123", "123"]


async def test_rewind_goes_back_several_turns_and_redo_returns(project):
    for n in "123":
        await project.turn(f"echo {n} >> f; touch {n}")
    end = tree(project.root)
    await project.undo.apply(await project.undo.plan_rewind(project.turn_ids[1:]))
    assert project.user("ls; cat f").split() == ["1", "f", "1"]
    for _ in range(2):
        assert (await project.go("redo")).left == {}
    assert tree(project.root) == end


async def test_hunks_keep_their_numbers_and_the_users_edit(project):
    project.user("seq 30 > f")
    await project.turn("sed -i 's/^3$/three/; /^15$/d; s/^27$/27\\nmore/' f; chmod +x f")
    project.user("sed -i 's/^10$/mine/' f")

    def words():
        return [word for word in project.user("cat f").split() if word == "15" or word.isalpha()]

    await project.go("undo", "f:2")
    assert words() == ["three", "mine", "15", "more"]
    assert "@@ f:2  line 12, undone" in await diff_text(project)
    await project.go("undo", "f:3,4")
    assert words() == ["three", "mine", "15"] and not os.access(project / "f", os.X_OK)
    await project.go("redo", "f:2")
    assert words() == ["three", "mine"]
    await project.go("undo")
    assert project.user("cat f") == project.user("seq 30 | sed 's/^10$/mine/'")
    with pytest.raises(ConfigError, match="1 to 4"):
        await project.undo.plan("redo", ["f:5"])


async def test_a_path_picks_a_folder_but_not_its_namesake(project):
    await project.turn("mkdir app apple; touch app/a apple/b 'odd:1'")
    await project.go("undo", "app/", "odd:1")
    assert set(tree(project.root)) == {"apple", "apple/b"}


async def test_the_preview_says_that_a_switch_of_branch_stays(project):
    project.user("git init -qb main; touch a; git add a; git commit -qm a")
    await project.turn("git switch -qc topic; touch b")
    await project.turn("touch c; git add c; git commit -qm c")
    previews = [plan_lines(await project.go("undo"), project.undo.workspace) for _ in range(2)]
    assert "Git" not in previews[0][-1]
    assert previews[1][-1].startswith("Git was on main and stays on topic")


async def test_a_conflict_is_left_alone_and_undo_moves_on(project):
    await project.turn("echo one > older")
    await project.turn("echo agent > f; echo agent > g; mkdir d")
    project.user("echo user > f; touch d/mine")
    assert project.left(await project.go("undo")) == {"f": "conflict", "d": "not_empty"}
    await project.go("undo")
    assert set(tree(project.root)) == {"f", "d", "d/mine"}
    assert project.user("cat f") == "user\n"


async def test_undo_is_reversible_beside_the_users_lines(project):
    project.user("echo base > f")
    await project.turn("echo agent >> f")
    project.user("echo user >> f")
    await project.go("undo")
    assert project.user("cat f").split() == ["base", "user"]
    await project.go("redo")
    assert project.user("cat f").split() == ["base", "agent", "user"]


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "gbk"])
async def test_any_encoding_merges_byte_for_byte(project, codec):
    def text(first, last):
        bom = "\ufeff" * (codec == "utf-16-be")
        return f"{bom}开头\r\n{first}\r\n上面的内容没有改变\r\n{last}".encode(codec)

    file = project / "f"
    file.write_bytes(text("这是原来的内容", "旧"))
    async with project.in_turn(), project.undo.recording():
        file.write_bytes(text("这是模型写的内容", "旧"))
    file.write_bytes(text("这是模型写的内容", "用户"))
    assert "-这是原来的内容\n+这是模型写的内容" in await diff_text(project)
    await project.go("undo")
    assert file.read_bytes() == text("这是原来的内容", "用户")


async def test_an_edit_made_after_the_preview_is_not_overwritten(project):
    project.user("echo old > f")
    await project.turn("echo new > f; touch g")
    plan = await project.undo.plan("undo")
    project.user("echo user | tee f g")
    assert len(await project.undo.apply(plan)) == 2
    assert project.user("ls -A; cat f g").split() == ["f", "g", "user", "user"]


async def test_nothing_is_written_through_a_folder_that_became_a_link(project, tmp_path):
    (tmp_path / "outside").mkdir()
    project.user("mkdir d; echo old > d/gone")
    await project.turn("rm d/gone; echo new > d/made")
    project.user("mv d/made ../outside; rmdir d; ln -s ../outside d")
    await project.undo.apply(await project.undo.plan("undo"))
    assert os.listdir(tmp_path / "outside") == ["made"]


async def test_a_diff_shows_no_secret_old_or_new_and_no_control_code(project):
    project.user("echo API_TOKEN=old-9f8e7d6c5b4a3210 > .env")
    await project.turn(
        "echo API_TOKEN=new-0123a4b5c6d7e8f9 > .env; cp .env .a; printf '\\e[2J' > g"
    )
    text = await diff_text(project)
    assert "API_TOKEN" in text and "9f8e7d" not in text and "0123a4" not in text
    assert "\x1b" not in text and "\\x1b[2J" in text


async def test_a_conversation_sees_its_own_turns_and_hears_of_an_undo(project):
    other, command_line = Project(project.root, "other"), Project(project.root, "")
    await project.turn("touch ours")
    await other.turn("touch theirs")
    assert len(await project.undo.turns()) == 1
    await command_line.go("undo", "ours")
    assert other.undo.take_note() == ""
    assert project.undo.take_note() == "The user undid your changes to ours."
    assert project.undo.take_note() == ""
    other.undo.close()
    command_line.undo.close()
