import re

from support.program import KEY


def test_a_sound_setup(finback):
    (finback.folder / ".claude").mkdir()
    (finback.folder / ".claude/settings.json").write_text('{"permissions": {"deny": ["Bash(x)"]}}')
    (finback.folder / ".claude/settings.local.json").write_text(
        '{"permissions": {"allow": ["Bash"]}}'
    )
    (finback.folder / "AGENTS.md").write_text("Be brief.")
    finback.env["LC_ALL"] = "en_XX.UTF-8"  # bash warns about it
    run = finback("doctor")
    rows = {line[3:14].strip(): line[14:] for line in run.stdout.splitlines()[1:]}
    assert run.returncode == 0 and KEY not in run.stdout
    assert rows["Key"] == "from the environment"
    assert rows["Server"] == f"{finback.server.url} answers"
    assert "deepseek-flash" in rows["Models"] and rows["Balance"] == "10.00 CNY"
    assert rows["Sandbox"] and rows["Shell"].startswith("bash ") and "locale" not in run.stdout
    assert re.findall(r"auto|\d+", rows["Mode"]) == ["auto", "1"]
    assert "settings.json" in run.stdout and rows["Loaded"].endswith("AGENTS.md")
    assert "settings.local.json" in rows["Skipped"]
    assert not finback.server.exchanges


def failures(run):
    return run.returncode, [line.split()[1] for line in run.stdout.splitlines() if line[:2] == "x "]


def test_each_fault_is_named_and_the_rest_is_still_checked(finback):
    finback.server.balance = "0.00"
    assert failures(finback("doctor")) == (1, ["Balance"])
    finback.server.api_key = "another"
    assert failures(run := finback("doctor")) == (2, ["Server"])
    assert "Shell" in run.stdout
    finback.env["DEEPSEEK_BASE_URL"] = "http://127.0.0.1:9"
    assert failures(finback("doctor", "--disallowedTools", "Bash(")) == (2, ["Server", "Settings"])
    finback.env = {"DEEPSEEK_BASE_URL": None}
    assert failures(finback("doctor")) == (2, ["Key"])
