"""Telling tests, checks and a check's own files by their names. Only the receipt relies on it."""

from __future__ import annotations

import posixpath
import re

from finback.core.effects import Command
from finback.policy.readonly import only_reads
from finback.policy.shell import parse
from finback.policy.syntax import Step, names

_TEST_PATHS = (
    r"(^|/)(tests?|__tests__|spec|e2e|testdata|__snapshots__)/",
    r"(^|/)(tests?[._-][^/]*|conftest\.py)$",  # test_app.py
    r"[._-]([Tt]ests?|spec)\.\w+$",  # app_test.go, app.spec.ts
    r"[a-z0-9]Tests?\.\w+$",  # AppTest.java
)
_LAUNCHER = r"python[\d.]*|py|node|bash|sh|pwsh|bunx|uvx|pdm|hatch|pipenv|run|-.*"
"""Words in front of the program that matters, as in `python -m pytest`."""
_CHECKERS = names(
    """pytest unittest doctest tox nox mypy pyright flake8 pylint ruff jest vitest mocha tsc eslint
    rspec phpunit ctest make ninja shellcheck invoke-pester --test"""
)
_NOT_CHECKING = names("--version --help -h --collect-only --co --dry-run format fmt clean install")
_BUILD_TOOLS = names(
    """npm pnpm yarn bun deno cargo go mvn mvnw gradle gradlew dotnet swift mix rake just cmake
    manage.py"""
)
"""These check only when given a goal."""
_GOAL = r"(test|check|lint|build|typecheck|verify|vet|clippy|nextest|compile)"
_GOAL_ARGUMENT = rf"--build|(\S*:)?{_GOAL}[\w:-]*"  # test, test:unit, :app:test
_CHECK_SCRIPT = rf"([\w-]*[_-])?(run)?({_GOAL}s?|ci)([_-][\w-]*)?\.(sh|py|ps1|js|mjs|bat|cmd)"
_HIDING_LEADS = (
    r"\|\|[^;\n]*$",  # true || pytest
    r"(^|[\s(])!\s[^;&\n]*$",  # ! pytest
    r"[$<]\([^)]*$",  # echo $(pytest)
    r"^([^`]*`[^`]*`)*[^`]*`[^`]*$",  # echo `pytest`
)
_PIPEFAIL = r"""set -\w*o pipefail[^'"]*$"""
"""A quote after it may start the line of another shell."""
_CONFIGURATION = {
    r"pytest|tox|nox|mypy|ruff|unittest": (
        r"conftest\.py|pyproject\.toml|setup\.cfg|\.?(pytest|tox|mypy|ruff)\.(ini|toml)|noxfile\.py"
    ),
    r"npm|pnpm|yarn|bun|npx|jest|vitest|tsc|eslint": (
        r"package\.json|tsconfig.*\.json|(jest|vite|vitest|eslint|playwright)\.config\..*|\.\w+rc.*"
    ),
    r"make": r"(GNU)?[Mm]akefile|.*\.mk",
    r"just": r"[Jj]ustfile",
    r"cargo": r"Cargo\.toml|build\.rs",
    r"go": r"go\.mod",
    r"mvnw?|gradlew?": r"pom\.xml|.*\.gradle(\.kts)?",
    r"cmake|ctest": r"CMakeLists\.txt",
    r"dotnet": r".*\.[cf]sproj",
}


def is_test(path: str) -> bool:
    return any(re.search(pattern, path) for pattern in _TEST_PATHS)


def runs_check(command: Command, *, last: bool = False) -> bool:
    """Whether a line runs tests, a build or a linter; with `last`, after all else it changes."""
    for step in reversed(parse(command).steps):
        if _is_check(step):
            return True
        if last and not _leaves_files_alone(step):
            break
    return False


def hides_exit_code(command: Command) -> bool:
    """Whether the line may succeed though its check fails, as `pytest | tail` does."""
    if not (check := next(filter(_is_check, parse(command).steps), None)):
        return False
    before, found, after = command.line.partition(check.text)
    if any(re.search(pattern, before) for pattern in _HIDING_LEADS):
        return True
    rest = after if found else before
    harmless = r"&&|>&|&>"  # a failure ends the line, and redirects
    if re.search(_PIPEFAIL, before):
        harmless += r"|(?<!\|)\|(?!\|)"
    return any(operator in re.sub(harmless, "", rest).rstrip("; \n") for operator in "|;&\n")


def _is_check(step: Step) -> bool:
    words = [word.text for word in step.words]
    for n, word in enumerate(words):
        program = re.split(r"[/\\]", word)[-1].lower().removesuffix(".exe")
        arguments = words[n + 1 :]
        if program in _CHECKERS:
            return _NOT_CHECKING.isdisjoint(arguments)
        if program in _BUILD_TOOLS:
            has_goal = any(re.fullmatch(_GOAL_ARGUMENT, argument) for argument in arguments)
            return has_goal and arguments[0] not in ("install", "add", "i", "new")
        if not re.fullmatch(_LAUNCHER, program):
            return re.fullmatch(_CHECK_SCRIPT, program) is not None
    return False


def _leaves_files_alone(step: Step) -> bool:
    commits = step.program == "git" and step.arguments[:1] in (["add"], ["commit"])
    return (only_reads(step) or commits) and not step.writes


def belongs_to_check(path: str, command: str) -> bool:
    """Whether `command` names the file, or runs a tool that the file configures."""
    words = [posixpath.normpath(w) for w in re.findall(r"""[^\s'";&|<>()=:]+""", command)]
    if any(word.replace("\\", "/").removeprefix("./") == path for word in words):
        return True
    programs = [posixpath.basename(word) for word in words]
    return any(
        re.fullmatch(files, posixpath.basename(path))
        and any(re.fullmatch(tools, program) for program in programs)
        for tools, files in _CONFIGURATION.items()
    )
