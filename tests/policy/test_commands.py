"""Verdicts on shell lines. None of these lines is run."""

import pytest

from finback.core.effects import Grants

ORDINARY = [
    "cd src && python -m pytest -q 2>&1 | tail -20",
    "python - <<'EOF' 2>&1 | tail\nimport os\nprint(\"it's $(fine)\")\nEOF",
    "cat > src/b.py <<EOF\nprint('$HOME')\nEOF",
    "git add -A && git commit -m \"$(cat <<'EOF'\nFix it's (old) --amend bug\n\nBody.\nEOF\n)\"",
    "git commit -F - <<'EOF'\nSubject\nEOF",
    "pytest -q && git commit -am 'x'",
    "source .venv/bin/activate && pytest && git add . && git commit -m x",
    "git switch -c new; git mv a b; git stash; git stash pop; git merge new; git init sub",
    "git checkout -b x && git restore --staged a && git reset && git reset HEAD a && git tag v1",
    "git -c user.name=A -c user.email=a@example.com commit -m '-f is new'",
    "rm -rf build src/__pycache__ missing",
    "rm -rf {build,dist} && mkdir -p build/{a,b}",
    'cd "$(git rev-parse --show-toplevel)" && export A=1 && make && git commit -m x',
    'git stash; pytest; echo "exit $?"; git stash pop',
    "set -euo pipefail\npytest\ngit add .",
    "git diff $(git merge-base main HEAD) | python x.py",
    "find . -path ./x -prune -o -name '*.pyc' -delete; find . -type d -empty -delete",
    "sed -i -e s/a/b/ -e '/y/,+2d' src/a.py; touch -r /etc/hosts x",
    "curl localhost:3000 -H 'Origin: http://a.example'",
    "t=$(mktemp -d -t x.XXXX); trap 'rm -rf \"$t\"' EXIT",
    "rm away",
    "find . -name __pycache__ -type d -exec rm -rf {} +",
    "find . -name '*.pyc' -delete",
    "find src -type f -print0 | xargs -0 rm",
    'd=$(mktemp -d); cd "$d" && touch x; rm -rf "$d"',
    'for f in build src/*.py; do rm -r "$f"; done',
    "mkdir new && cd new && rm -rf *",
    "(cd data && ls); rm -f *.big",
    "sed -i '/^import/d' src/a.py; echo x > /tmp/finback-test-scratch; echo y > /dev/stderr",
    "npm test; cargo build; make -j2; uv run pytest; pip list",
    "curl -s http://localhost:8000/api | jq .",
    "python -m http.server 8000 > log 2>&1 &",
    "cat /etc/os-release ~/notes/a.txt",
    "export A=1; $PYTHON x.py",
    '"$PYTHON" -m pytest; git add -A',
    "HUSKY=0 git commit -m x; git checkout -bBugfix; git reset README.md; git clean -fd -n",
    "git -c diff.renames=true diff --output=x; git archive HEAD | tar x -C /tmp; git push -h",
    "cd $(mktemp -d) && git init && git config user.name x",
    "cat > a <<EOF\n\\`make\\` ran on $(date)\nEOF\ngit add a",
    "pytest || exit 1; v=$(python v.py) && git tag $v",
    "set -o pipefail; pushd src && pytest | tail && popd && git commit -am x",
    "export PATH=~/bin:$PATH; make && git add .",
    "sed -i -ne '/x/p' src/a.py; find . -iname '*.PYC' -not -path './.venv/*' -delete",
    'curl "localhost:${PORT:-80}?a=1"; curl http://a:b@localhost; nc -z localhost 1; http :80/x',
    "pip install --help; ssh -V; helm lint x; twine check x; npm publish --dry-run",
]


async def test_ordinary_lines_do_not_ask_under_a_sandbox(judge):
    decisions = {line: await judge().line(line) for line in ORDINARY}
    assert {line: d.reason for line, d in decisions.items() if d.verdict != "allow"} == {}
    assert not any(d.grants.network or d.grants.credentials for d in decisions.values())


ASKED = {
    "git reset --hard HEAD~1": "drop git history",
    "git reset main": "drop git history",
    "git -C src --no-pager branch -D x": "drop git history",
    "git commit --amend": "drop git history",
    "git commit -m -m --amend": "drop git history",
    "git branch -m -f a b": "drop git history",
    "git reset v1.x": "drop git history",
    "git reset $MODE HEAD~1": "drop git history",
    "git switch --force-c main HEAD~3": "drop git history",
    "git fetch . +HEAD~1:other": "drop git history",
    "git clone -c core.hooksPath=x . y": "git's data or settings",
    "export GIT_EDITOR=./x; git commit": "git's data or settings",
    "git -c a.b=c fetch": "network",
    "npm --prefix web install": "network",
    "git add . && cp --target-directory=.git a": "agent settings",
    "git mv -f README.md .git/config": "agent settings",
    "cat <<E\n$(rm -r data)\nE": "with 2 file",
    "git rm -rf data": "with 2 file",
    "git clean -xdf -e foo": "with 2 file",
    "git clean -f -e -n": "with 2 file",
    "mv -t /tmp data": "with 2 file",
    "rsync -a --remove-source-files data/ /tmp/x": "with 2 file",
    "find . -name x -exec true \\; -o -delete": "with 2 file",
    "find . ! -name '*.py' -delete": "with 2 file",
    "find . -iname '*.BIG' -delete": "one.big",
    "git stash drop": "drop git history",
    "git rebase main": "drop git history",
    "git config core.hooksPath x": "git's data or settings",
    "git -c core.hooksPath=x commit": "git's data or settings",
    "./git commit": "git's data or settings",
    "git push": "another system",
    "uv run twine upload x": "another system",
    "npm publish": "another system",
    "pip install x": "network",
    "timeout 60 python3 -m pip install x": "network",
    "uv pip install x": "network",
    "curl https://example.com localhost:1": "network",
    "git pull": "network",
    "echo x > .git/hooks/pre-commit": "agent settings",
    "cp a .claude/settings.json": "agent settings",
    "cd .finback && tee x": "agent settings",
    "echo x >> ~/.bashrc": "outside the workspace",
    "touch away/new": "outside the workspace",
    "cat ~/.ssh/id_test": "credentials",
    "echo > data/one.big": "undo cannot",
    "rm -rf data": "project/data, with 2 file",
    "cd data; rm *": "one.big, with 1 file",
    "cd data && ls 2>&1 | tail && rm one.big": "one.big",
    "cd missing; rm -rf data": "with 2 file",
    "false && cd src; rm -rf data": "with 2 file",
    "d=data; rm -rf $d/": "with 2 file",
    "sudo env A=1 /bin/rm -r data": "with 2 file",
    "bash -c 'rm -r data'": "with 2 file",
    "bash <<E\nrm -r data\nE": "with 2 file",
    "find . -name '*.big' -delete": "one.big",
    "find data | xargs rm": "one.big",
    "git clean -fdx": "with 2 file",
    "rm -rf ~/notes": "notes, with 3 file",
    'rm -rf "$HOME/notes"': "notes, with 3 file",
    "rm -rf away/": "notes, with 3 file",
    "rm -rf .git": ".git, with 1 file",
    "rm -rf .[a-z]*": ".git, with 1 file",
    "mv data /tmp/": "with 2 file",
    "sed -i s/a/b/ away/a.txt": "outside the workspace",
    "rm -rf ../project": "project, with",
    'rm -rf "$UNSET"/*': "not known",
}


async def test_what_asks_in_auto_and_why(judge):
    decisions = {line: await judge().line(line) for line in ASKED}
    wrong = {
        line: decision
        for line, decision in decisions.items()
        if decision.verdict != "ask" or ASKED[line] not in decision.reason
    }
    assert wrong == {}


async def test_grants_are_narrow(judge, home):
    assert (await judge().line("pytest; git status")).grants == Grants()
    assert (await judge().line("git commit -m x")).grants == Grants(git=True)
    assert (await judge().line("git merge-tree a b")).grants == Grants(git=True)
    assert (await judge().line("git archive -o .git/index HEAD")).grants == Grants()
    assert (await judge().line("pip install x")).grants == Grants(network=True)
    assert (await judge().line("git push")).grants == Grants(
        git=True, network=True, credentials=True
    )
    assert (await judge().line("touch ~/x")).grants == Grants(write=(home / "x",))


@pytest.mark.parametrize(
    "line", ["git add $(python x.py)", "python x.py | git apply", "if ./x; then git add .; fi"]
)
async def test_a_script_that_cannot_be_parted_from_git_is_sent_back(judge, line):
    decision = await judge().line(line)
    assert decision.verdict == "deny" and "Write them apart" in decision.reason


@pytest.mark.parametrize(("level", "url"), [("landlock", "localhost"), ("bubblewrap", "a.example")])
async def test_one_yes_opens_the_network_for_the_conversation(judge, level, url):
    j = judge(level=level)
    assert not (await j.line("pytest")).grants.network
    (await j.line(f"curl {url}")).on_approval(False)
    for line in ("pytest", "pip install x"):
        decision = await j.line(line)
        assert (decision.verdict, decision.grants.network) == ("allow", True)
    assert (await j.line("git push")).verdict == "ask"
    assert (await judge(level="landlock").line("pip install x")).verdict == "ask"


async def test_a_push_is_approved_once_only(judge):
    j = judge(level="landlock")
    (await j.line("git push")).on_approval(False)
    assert (await j.line("git push")).verdict == "ask"
    assert (await j.line("python x.py")).grants == Grants()


async def test_what_the_sandbox_refused_becomes_a_question(judge, home):
    needs = Grants(write=(home / "notes",))
    decision = await judge().line("python x.py", needs=needs)
    assert (decision.verdict, decision.grants) == ("ask", needs)
    decision.on_approval(True)
    later = await judge().line("python y.py")
    assert (later.verdict, later.grants) == ("allow", needs)
    assert (await judge(allow=["Bash"]).line("x", needs=Grants(git=True))).verdict == "ask"


async def test_the_network_rule(judge):
    assert (await judge(allow=["Network"]).line("pip install x")).verdict == "allow"
    assert (await judge(deny=["Network"]).line("pip install x")).verdict == "deny"
    assert (await judge(deny=["Network"], allow=["Bash"]).line("curl a.example")).verdict == "deny"


@pytest.mark.parametrize(("mode", "level"), [("auto", "none"), ("manual", "bubblewrap")])
async def test_only_reading_in_the_workspace_is_free(judge, mode, level):
    j = judge(mode, level)
    free = ["ls", "cd src && cat a.py ../README.md", "grep -rn /api/ src/*.py", "git log | head"]
    asked = [
        *["pytest", "cat ~/notes/a.txt", "cat away/a.txt", "cat aw*/*", "cd .. && ls", "cd; ls"],
        *[
            "cat $F",
            "for PATH in .; do ls; done",
            "cat < ../notes/a.txt",
            "grep -R x .",
            "grep -f../notes/a.txt x",
            "ls > f",
        ],
        *[
            "git -C .. log",
            "ls | xargs cat",
            "xargs -a ../notes/a.txt echo",
            "git commit -m x",
            "cat {../notes,x}/a.txt",
        ],
    ]
    assert [line for line in free if (await j.line(line)).verdict != "allow"] == []
    assert [line for line in asked if (await j.line(line)).verdict != "ask"] == []


async def test_powershell_without_a_sandbox(judge):
    j = judge(level="none", allow=["PowerShell(npm test *)"], deny=["PowerShell(del *)"])
    expected = {
        "cd src; gc a.py": "allow",
        "NPM test": "allow",
        "npm test; npm run x": "ask",
        "gc ..\\notes\\a.txt": "ask",
        "gc README.md,..\\notes\\a.txt": "ask",
        "gc -Path:~/notes/a.txt": "ask",
        "'../notes/a.txt' | gc": "ask",
        "ls -Recurse -FollowSymlink": "ask",
        "ls env:": "ask",
        "ls | % { $_.Name }; git show HEAD:README.md; sls 'TODO:' README.md": "allow",
        "Remove-Item x": "deny",
        "ls | % { RI $_ }": "deny",
        "iex 'rm x'": "deny",
    }
    assert {line: (await j.line(line, "pwsh")).verdict for line in expected} == expected
    deleting = await judge(level="none").line("rm -Recurse -Path:data", "pwsh")
    assert "with 2 file" in deleting.reason


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("Remove-Item build, data -Recurse -ErrorAction Stop", "with 2 file"),
        ("gci ~/notes -Filter a.* | ri", "a.txt, with 1 file"),
        ("Clear-Content data/one.big", "undo cannot"),
        ("Set-Content -Value x -Encoding utf8 .git/config", "agent settings"),
        ("Copy-Item -Dest ~/notes/a.txt -Path README.md", "outside the workspace"),
        ("Set-Content -Value /etc/x -Path a.txt", ""),
        ("gci -Recurse -Filter __pycache__ | Remove-Item -Recurse", ""),
    ],
)
async def test_powershell_parameters_in_any_order(judge, line, reason):
    decision = await judge(level="none", allow=["PowerShell"]).line(line, "pwsh")
    assert decision.verdict == ("ask" if reason else "allow") and reason in decision.reason


async def test_after_a_no_the_line_runs_again_without_the_grant(judge, home):
    j, needs = judge(), Grants(write=(home / "notes",))
    decisions = [await j.line("./x", needs=needs) for _ in range(3)]
    assert [(d.verdict, d.grants) for d in decisions] == [
        ("ask", needs),
        ("allow", Grants()),
        ("ask", needs),
    ]
    decisions[-1].on_approval(False)
    assert (await j.line("./x", needs=needs)).grants == needs


async def test_a_yes_to_something_else_does_not_open_the_network(judge):
    j = judge(allow=["Bash(pip install *)"])
    (await j.line("pip install x; rm -r data")).on_approval(False)
    assert (await j.line("curl a.example")).verdict == "ask"


async def test_every_part_of_a_line_needs_an_allow_rule(judge):
    j = judge("manual", allow=["Bash(git add:*)", "Bash(npm test *)", "Bash(make)"])
    free = ["git add . && timeout 5 npm test 2>&1 | tail", "make", "CI=1 npm test"]
    asked = [
        *["git add . && git commit", "npm test | sh", "npm test $(x)", "npm test > f", "make x"],
        *["npm tests", "PATH=. npm test", "npm test 'unclosed", "sudo npm test", "./make"],
    ]
    assert [line for line in free if (await j.line(line)).verdict != "allow"] == []
    assert [line for line in asked if (await j.line(line)).verdict != "ask"] == []


@pytest.mark.parametrize("mode", ["auto", "bypassPermissions", "plan"])
async def test_deny_rules_hold_however_the_line_is_written(judge, mode):
    j = judge(mode, allow=["Bash"], deny=["Bash(git push *)", "Read(secrets/**)", "Edit(*.md)"])
    lines = [
        *["git push", "ls; git  'push' -f", "A=1 nohup /usr/bin/git -C . push", "echo $(git push)"],
        *["sh -c 'git push'", "eval git push", "ls\n\\git push", "git push; (", "g=git; $g push"],
        *["gi\\\nt push", "cat secrets/*", "cd secrets; cat <key.txt", "echo > README.md"],
        "rm README.md",
    ]
    assert [line for line in lines if (await j.line(line)).verdict != "deny"] == []
    assert (await j.line("$unknown push")).verdict != "allow"
    assert (await j.line("echo git push")).verdict == "allow"


async def test_a_wildcard_rule_does_not_lift_the_delete_guard(judge):
    assert (await judge(allow=["Bash(rm *)", "Bash"]).line("rm -r data")).verdict == "ask"
    assert (await judge(allow=["Bash", "Bash(rm -r data)"]).line("rm -r data")).verdict == "allow"


@pytest.mark.parametrize(
    ("line", "rules"),
    [
        ("npm run build -- -w", ("Bash(npm run build *)",)),
        ("cd src && pytest -q | tail", ("Bash(pytest *)",)),
        ("python x.py", ("Bash(python x.py)",)),
        ("git push origin main", ("Bash(git push origin main)",)),
        ("uv run python -c 1", ("Bash(uv run python -c 1)",)),
        ("python - <<E\n1\nE", ()),
        ("chmod +x *.sh", ()),
        ("rm -r data", ()),
    ],
)
async def test_always_saves_a_narrow_rule_that_covers_the_line(judge, line, rules):
    decision = await judge("manual").line(line)
    assert decision.rules == rules
    decision.on_approval(True)
    assert (await judge("manual").line(line)).verdict == ("allow" if rules else "ask")


async def test_plan_mode(judge):
    j = judge("plan", allow=["Bash"])
    assert (await j.line("python x.py")).grants == Grants(frozen=True)
    for line in ("echo > f", "rm x", "git commit", "git push"):
        assert (await j.line(line)).verdict == "deny"
    assert (await j.line("x", needs=Grants(network=True))).verdict == "deny"
    bare = judge("plan", "none")
    assert [(await bare.line(x)).verdict for x in ("ls", "python x.py")] == ["allow", "deny"]


async def test_bypass_leaves_the_sandbox(judge):
    decision = await judge("bypassPermissions").line("rm -r data; git push")
    assert (decision.verdict, decision.grants) == ("allow", Grants(unsandboxed=True))


async def test_changes_ask_when_they_cannot_be_undone(judge):
    j = judge(problem="this is a home folder.")
    assert (await j.line("cd src && ls /etc")).verdict == "allow"
    for decision in (await j.line("pytest"), await j.line("ls > f"), await j.write("f")):
        assert decision.verdict == "ask" and "home folder" in decision.reason


async def test_a_check_that_the_user_gave_is_approved(judge):
    j = judge("manual", "none")
    j.policy.preapprove("make check")
    assert (await j.line("make check")).verdict == "allow"
    assert (await j.line("make check; make x")).verdict == "ask"
    j.root = j.root / "src"  # there the same words run another Makefile
    assert (await j.line("make check")).verdict == "ask"


@pytest.mark.parametrize("start", ["PYTHONPATH=.", "export NODE_OPTIONS=-r./x &&", "env RUBYOPT=x"])
async def test_git_with_a_variable_that_loads_code_asks(judge, start):
    assert (await judge().line(f"{start} git commit -m x")).verdict == "ask"
    assert (await judge().line(f"{start} pytest")).verdict == "allow"


@pytest.mark.parametrize(
    ("line", "signs_in"),
    [
        ("git push -o ci.skip origin main", True),
        ("git remote add up https://a.example/b && git push -u up fix/a", True),
        ("git push git@a.example:b.git", True),
        ("git push https://a.example/b", True),
        ("git push ./bare main", False),
        ("git push bare main", False),
        ("git push file:///tmp/bare main", False),
        ("git push ./bare main && git push origin main", False),
    ],
)
async def test_a_push_to_a_folder_gets_no_credentials(judge, root, line, signs_in):
    (root / "bare").mkdir()
    (root / "bare/HEAD").write_text("ref: refs/heads/main\n")
    decision = await judge().line(line)
    assert (decision.verdict, decision.grants.credentials) == ("ask", signs_in)


async def test_nor_does_a_push_to_a_remote_that_is_a_folder_of_the_workspace(judge, root):
    for folder in (root / "bare", root / ".git"):
        folder.mkdir(exist_ok=True)
        (folder / "HEAD").write_text("ref: refs/heads/main\n")
    (root / ".git/config").write_text('[remote "near"]\n\turl = bare\n')
    assert not (await judge().line("git push near main")).grants.credentials
    for line in ("git push", "git push --push-option a:b near", "git push --repo origin near"):
        assert not (await judge().line(line)).grants.credentials
    assert (await judge().line("git push origin main")).grants.credentials


async def test_git_in_the_temp_folder_cannot_write_the_users_config(judge, root):
    (root / ".git/HEAD").write_text("ref: refs/heads/main\n")
    assert (await judge().line("git switch x")).grants.write == (root / ".git/config",)
    assert (await judge().line("git -C /tmp/made switch x")).grants.write == ()


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        ("cd src && git push", "allow"),
        ("git -c user.name=x push", "allow"),
        ("git -c core.sshCommand=./x push", "ask"),
        ("git --git-dir=bare push", "ask"),
        ("git -C /tmp/made push", "ask"),
    ],
)
async def test_no_rule_covers_a_push_with_settings_that_are_not_the_users(judge, line, verdict):
    assert (await judge(allow=["Bash(git *)"]).line(line)).verdict == verdict
