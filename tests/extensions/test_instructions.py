import pytest
from support.program import bash, call


def order(prompt, *words):
    assert [prompt.count(word) for word in words] == [1] * len(words)
    assert sorted(words, key=prompt.index) == list(words)


async def test_files_load_from_home_down_each_once(project, home):
    project.write("../.claude/CLAUDE.md", "MINE")
    project.write(".git/HEAD", "")
    project.write("AGENTS.md", "OUTER\r\n".encode("utf-16"))
    project.write("CLAUDE.md", "@AGENTS.md and @docs/style.md.\n<!-- HIDDEN -->\n`@no.md`")
    project.write("docs/style.md", "STYLE @deep.md @../CLAUDE.md")
    project.write("docs/deep.md", "DEEP")
    project.write("no.md", "QUOTED")
    project.write("app/AGENTS.md", "REPLACED")
    project.write("app/AGENTS.override.md", "INNER")
    project.write("app/CLAUDE.md", "INNER")
    await project.open(folder="app").run("Go on.")
    order(project.prompt, "MINE", "OUTER", "STYLE", "DEEP", "INNER", "Go on.")
    assert not any(word in project.prompt for word in ("HIDDEN", "QUOTED", "REPLACED"))


async def test_extensions_change_neither_system_prompt_nor_tools(project):
    plain = project.open().agent.header
    project.write("AGENTS.md", "RULES")
    project.write(".claude/skills/a/SKILL.md", "A skill.")
    project.write(".mcp.json", '{"mcpServers": {"a": {"command": "true"}}}')
    assert project.open(trust=True).agent.header == plain


async def test_resume_repeats_nothing_but_tells_what_changed(project):
    file = project.write("AGENTS.md", "FIRST")
    await (first := project.open()).run("One.")
    await first.close()
    project.sessions.clear()
    session = project.open(resume="")
    await session.run("Two.")
    assert project.prompt.count("FIRST") == 1
    file.write_text("SECOND")
    await session.run("Three.")
    file.unlink()
    await session.run("Four.")
    await session.run("Five.")
    order(project.prompt, "FIRST", "Two.", "SECOND", "Three.", "None any more", "Four.")


async def test_what_a_rewind_dropped_is_told_again(project):
    project.write("AGENTS.md", "RULES")
    await (session := project.open()).run("One.")
    session.rewind(session.turns()[0].turn_id)
    await session.run("Two.")
    order(project.prompt, "RULES", "Two.")


@pytest.mark.parametrize("step", [call("read", file_path="a/b/x.py"), bash("cat a/b/x.py")])
async def test_subfolders_and_scoped_rules_load_when_reached(project, step):
    project.write("a/b/x.py", "pass")
    project.write("a/AGENTS.md", "NEARER")
    project.write("a/b/CLAUDE.md", "NEAREST")
    project.write("c/AGENTS.md", "ELSEWHERE")
    project.write(".claude/rules/py.md", '---\npaths:\n  - "a/**/*.{py,pyi}"\n---\nPYTHON')
    project.write(".claude/rules/go.md", "---\npaths: **/*.go\n---\nELSEWHERE")
    project.write(".claude/rules/all.md", "ALWAYS")
    await project.open([step, step]).run("Go on.")
    order(project.prompt, "ALWAYS", "Go on.", "NEARER", "NEAREST", "PYTHON")
    assert "ELSEWHERE" not in project.prompt


async def test_what_lies_outside_the_project_needs_trust(project, home):
    project.write("../notes.md", "IMPORTED")
    project.write("AGENTS.md", "@~/notes.md @~/.ssh/key")
    project.write("../.ssh/key", "PRIVATE")
    (project.folder / "CLAUDE.md").symlink_to(project.write("../diary.md", "LINKED"))
    await (session := project.open()).run("Go.")
    assert "IMPORTED" not in project.prompt and "LINKED" not in project.prompt
    assert set(session.setup.untrusted) == {home / "notes.md", home / "diary.md"}
    session.setup.grant_trust()
    await project.open().run("Go.")
    order(project.prompt, "IMPORTED", "LINKED")
    assert "PRIVATE" not in project.prompt


async def test_a_folder_above_the_project_is_not_the_users_own(project, home):
    project.write("../notes.md", "IMPORTED")
    project.write("AGENTS.md", "ABOVE @~/notes.md")
    project.write("nested/.git/HEAD", "")
    await project.open(folder="nested").run("Go.")
    assert "ABOVE" in project.prompt and "IMPORTED" not in project.prompt


async def test_a_huge_file_is_cut_once_and_the_user_told(project):
    project.write("AGENTS.md", "A rule.\n" * 200_000)
    session = project.open()
    await session.run("One.")
    await session.run("Two.")
    assert project.prompt.count("Cut here") == 1 and len(project.prompt) < 120_000
    assert len(project.notices) == 1 and "too long" in project.notices[0]


async def test_skills_are_listed_and_readable_and_a_broken_one_is_named(project, home):
    own = project.write("../.claude/skills/pdf/SKILL.md", "---\ndescription: MINE\n---\nBODY")
    project.write(".agents/skills/pdf/SKILL.md", "---\ndescription: SHADOWED\n---\nx")
    project.write(".github/skills/x/SKILL.md", "---\ndisable-model-invocation: true\n---\nSHADOWED")
    project.write(".claude/skills/bad/SKILL.md", "---\nname: bad\noops\n---\nx")
    session = project.open([call("read", file_path=str(own))])
    await session.run("Go.")
    first = project.server.exchanges[0].prompt
    assert f"- pdf ({own}): MINE" in first and "BODY" not in first and "SHADOWED" not in first
    assert "BODY" in project.results[0]
    assert len(session.setup.warnings) == 1 and "bad/SKILL.md, line 3" in session.setup.warnings[0]


def test_a_start_without_extensions_imports_none_of_their_weight(finback):
    finback.env["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = {line.split("|")[-1].strip() for line in finback("-p", "Hi.").stderr.splitlines()}
    assert "finback.app.extensions" in imported
    ours = ("extensions", "app.tasks", "app.servers", "app.longwork", "app.notes.memory")
    assert not imported & {"yaml", "mcp", *(f"finback.{name}" for name in ours)}


async def test_a_linked_folder_is_followed_once_and_only_after_trust(project, home):
    for name in ("one", "two"):
        project.write(f"../common/{name}.md", f"RULE {name}")
    (home / "common/again").symlink_to(home / "common")
    for kind in ("rules", "commands"):
        (project.folder / ".claude" / kind).mkdir(parents=True)
        (project.folder / ".claude" / kind / "team").symlink_to(home / "common")
    session = project.open()
    await session.run("Go.")
    assert "RULE" not in project.prompt and list(session.setup.untrusted) == [home / "common"]
    session.setup.grant_trust()
    session = project.open()
    await session.run("Go.")
    assert project.prompt.count("RULE") == 2
    names = [name for name in session.agent.extensions.tasks.commands() if ":" in name]
    assert names == ["team:one", "team:two"]
