import subprocess

import pytest

from finback.app.notes import facts


@pytest.mark.parametrize(("seconds", "state"), [(600, "clean"), (0, "?? new")])
async def test_what_git_said_ahead_is_used_once_and_only_while_fresh(
    tmp_path, monkeypatch, seconds, state
):
    monkeypatch.setattr(facts, "SECONDS_FOR_GIT", 60)
    monkeypatch.setattr(facts, "SECONDS_FRESH", seconds)
    (folder := tmp_path / "repository").mkdir()
    subprocess.run(["git", "init", "-q", folder], check=True)
    await facts.look_ahead(folder)
    await facts._asked[folder][1]
    (folder / "new").touch()
    assert (await facts.folder_facts(folder))[1].endswith(state)
    assert (await facts.folder_facts(folder))[1].endswith("?? new")
