"""Verdicts on file tools, fetches and MCP tools; rules, modes and trust."""

import subprocess
import sys

import pytest

from finback.core.effects import Grants
from finback.core.errors import ConfigError
from finback.host import places
from finback.policy.modes import parse_mode
from finback.policy.rules import RuleSource, split_rules
from finback.policy.trust import Trust


@pytest.mark.parametrize(
    ("mode", "inside", "outside"),
    [
        ("plan", "deny", "deny"),
        ("manual", "ask", "ask"),
        ("acceptEdits", "allow", "ask"),
        ("auto", "allow", "ask"),
        ("bypassPermissions", "allow", "allow"),
    ],
)
async def test_writing_in_each_mode(judge, mode, inside, outside):
    j = judge(mode)
    assert (await j.read("src/a.py")).verdict == "allow"
    assert (await j.write("src/new.py")).verdict == inside
    for path in (
        "../x",
        "away/x",
        ".git/hooks/x",
        "src/.GIT/x",
        ".claude/settings.json",
        ".mcp.json",
    ):
        assert (await j.write(path)).verdict == outside, path


async def test_reading_outside_asks_and_grants_that_path(judge, home):
    decision = await judge().read("away/a.txt")
    assert (decision.verdict, decision.grants) == ("ask", Grants(read=(home / "notes/a.txt",)))
    decision.on_approval(True)
    assert (await judge().read("~/notes/a.txt")).verdict == "allow"
    assert (await judge().read("~/notes/b.txt")).verdict == "ask"


async def test_no_rule_opens_credentials_or_settings(judge, home):
    j = judge(allow=["Read(~/**)", "Edit(~/**)", "Edit"])
    asked = [await j.read("~/.ssh/id_test"), await j.read(str(places.key_file()))]
    asked += [await j.write(".git/config"), await j.write(str(places.config_dir() / "x.toml"))]
    assert {(d.verdict, d.rules) for d in asked} == {("ask", ())}
    assert j.policy.paths.is_hidden(home / ".ssh/id_test")
    assert (await j.line("python x.py")).grants.write == ()


async def test_a_bare_rule_stays_in_the_workspace(judge):
    j = judge("manual", allow=["Edit", "Read"])
    verdicts = [await j.write("x"), await j.write("../x"), await j.read("../notes")]
    assert [decision.verdict for decision in verdicts] == ["allow", "ask", "ask"]


@pytest.mark.parametrize(
    ("pattern", "covered", "spared"),
    [
        ("*.txt", "secrets/key.txt", "src/a.py"),
        ("secrets", "secrets/key.txt", "secrets2"),
        ("./secrets/**", "secrets/a/b", "src/secrets/a"),
        ("/src/*.py", "src/a.py", "src/x/a.py"),
        ("src/**/*.pyc", "src/__pycache__/a.pyc", "a.pyc"),
        ("~/notes/a.*", "away/a.txt", "away/b.txt"),
        ("//**/key.txt", "secrets/key.txt", "src/a.py"),
        ("./away/a.txt", "~/notes/a.txt", "away/b.txt"),
    ],
)
async def test_path_patterns(judge, pattern, covered, spared):
    j = judge(deny=[f"Read({pattern})"])
    for decision in (await j.read(covered), await j.read(covered, "grep"), await j.write(covered)):
        assert decision.verdict == "deny" and "test settings" in decision.reason
    assert (await j.read(spared)).verdict != "deny"
    assert j.policy.paths.is_hidden(j.workspace.resolve(covered))


async def test_the_sandbox_is_told_what_deny_rules_name(judge, root):
    policy = judge(deny=["Read(./secrets/**)", "Read(*.pem)", "Edit(README.md)"]).policy
    assert policy.unreadable() == [root / "secrets"]
    (root / "src/new.pem").touch()
    assert policy.unreadable() == [root / "secrets", root / "src/new.pem"]
    assert policy.unwritable() == [root / "README.md"]


async def test_deny_beats_ask_beats_allow(judge):
    j = judge(allow=["Edit(src/a.py)"], ask=["Edit(src/**)"], deny=["Write(*.lock)"])
    assert [(await j.write(p)).verdict for p in ("src/a.py", "src/x.lock")] == ["ask", "deny"]
    by_argument = judge(deny=["Bash(run_in_background:true)"])
    assert (await by_argument.call("bash", {"run_in_background": True})).verdict == "deny"


async def test_fetching(judge):
    j = judge(allow=["WebFetch(domain:*.allowed.example)"], deny=["WebFetch(domain:no.example)"])
    j.policy.mention(
        "看看https://a.example/x，和 docs.python.org (https://b.example). https://no.example a.py"
    )
    expected = {
        "https://A.example/other": "allow",
        "https://b.example": "allow",
        "https://docs.python.org/3": "allow",
        "https://x.allowed.example": "allow",
        "https://a.example.c.example": "ask",
        "https://a.example@c.example": "ask",
        "https://c.example\\@a.example": "ask",
        "https://a.py": "ask",
        "http://[": "ask",
        "https://no.example./": "deny",
    }
    assert {url: (await j.fetch(url)).verdict for url in expected} == expected
    assert (await j.fetch("https://c.example/x")).rules == ("WebFetch(domain:c.example)",)


async def test_an_mcp_tool_asks_on_first_use_only(judge):
    j = judge(allow=["mcp__db"], deny=["mcp__*__drop"])
    (await j.call("mcp__git__log")).on_approval(False)
    tools = ["mcp__git__log", "mcp__git__add", "mcp__db__q", "mcp__db2__q", "mcp__db__drop"]
    assert [(await j.call(t)).verdict for t in tools] == ["allow", "ask", "allow", "ask", "deny"]
    assert (await j.call("get_weather", read_only=True)).verdict == "ask"
    assert (await judge("plan", allow=["mcp__db"]).call("mcp__db__q")).verdict == "deny"


async def test_a_copy_follows_its_parent_and_is_never_looser(judge, root):
    j = judge("manual")
    parent = j.policy
    j.policy = parent.narrowed("bypassPermissions", RuleSource("task", root, allow=("Bash(make)",)))
    parent.rules.remember("Bash(pytest *)")
    assert [(await j.line(x)).verdict for x in ("make", "pytest", "x")] == ["allow", "allow", "ask"]
    assert parent.rules.forget("Bash(pytest *)") and not list(judge().policy.rules)
    assert (await j.line("pytest")).verdict == "ask"
    assert [rule.text for rule in parent.rules] == []
    assert parent.narrowed("plan").mode == "plan"
    parent.mode = "plan"
    assert j.policy.mode == "plan"


@pytest.mark.parametrize("rule", ["Bash(git *", "Bash()", "", "git status", "Read(a\0)"])
def test_a_malformed_rule_names_its_origin(judge, rule):
    with pytest.raises(ConfigError, match="test settings"):
        judge(deny=[rule])


def test_rules_and_modes_as_users_type_them():
    assert split_rules(" Bash(git *, x),Read  Edit，Grep") == (
        "Bash(git *, x)",
        "Read",
        "Edit",
        "Grep",
    )
    assert [parse_mode(m) for m in ("default", " accept-edits")] == ["manual", "acceptEdits"]
    with pytest.raises(ConfigError, match="plan, manual"):
        parse_mode("yolo")


def test_trust_is_tied_to_project_name_and_content(root, home):
    before = sorted(root.rglob("*"))
    Trust(root).grant("hooks", b"a")
    assert Trust(root).is_trusted("hooks", b"a")
    assert not Trust(root).is_trusted("hooks", b"b")
    assert not Trust(root).is_trusted("mcp", b"a")
    assert not Trust(home).is_trusted("hooks", b"a")
    assert sorted(root.rglob("*")) == before


def test_processes_that_grant_at_once_lose_nothing(root):
    code = (
        "import sys, pathlib; from finback.policy.trust import Trust\n"
        "for n in range(30): Trust(pathlib.Path()).grant(sys.argv[1], bytes([n]))"
    )
    children = [subprocess.Popen([sys.executable, "-c", code, name], cwd=root) for name in "abc"]
    assert [child.wait() for child in children] == [0, 0, 0]
    assert all(Trust(root).is_trusted(name, bytes([n])) for name in "abc" for n in range(30))
