"""The rules in force: those from settings and flags, and the answers that were remembered."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from functools import cache, partial
from pathlib import Path

from finback.policy.answers import Answers
from finback.policy.folders import Folders
from finback.policy.rules import Rule, RuleSource, Verdict, covers_path, parse_rule, parse_source

REMEMBERED = "remembered"
"""The origin of rules that "always" saved."""


class Rulebook:
    def __init__(
        self, root: Path, sources: Iterable[RuleSource], parent: Rulebook | None = None
    ) -> None:
        self._root = root
        self._given: list[Rule] = list(parent._given) if parent else []
        self._given += [rule for source in sources for rule in parse_source(source)]
        self.forbids_anything = any(rule.verdict != "allow" for rule in self._given)
        """Most users have no deny or ask rule, and then nothing need be held against one."""
        self._answers = Answers(root, "rules")
        self._remembered: list[Rule] = parent._remembered if parent else []
        self._searches: dict[tuple[Path, str], Folders] = {}
        self._anchors = cache(lambda rule: list(rule.anchors(root)))
        if not parent:
            self._remembered += map(self._parse, self._answers.all())

    def __iter__(self) -> Iterator[Rule]:
        return iter(self._given + self._remembered)

    def remember(self, text: str) -> None:
        """Allow this from now on, in this project."""
        if (rule := self._parse(text)) not in self._remembered:
            self._remembered.append(rule)
        self._answers.add(rule.text)

    def forget(self, text: str) -> bool:
        """Returns whether there was such a remembered rule."""
        before = len(self._remembered)
        self._remembered[:] = [rule for rule in self._remembered if rule.text != text.strip()]
        self._answers.remove(text.strip())
        return len(self._remembered) < before

    def about(self, verdict: Verdict, tool: str) -> list[Rule]:
        return [rule for rule in self if rule.verdict == verdict and rule.names(tool)]

    def against(self, tool: str) -> list[Rule]:
        return self.about("deny", tool) + self.about("ask", tool)

    def allows_all(self, tool: str) -> bool:
        """Whether an allow rule names the tool alone, with no specifier."""
        return any(rule.specifier is None for rule in self.about("allow", tool))

    def for_path(self, verdict: Verdict, tool: str, path: Path) -> Rule | None:
        """A bare `Edit` allows edits in the workspace, not everywhere, so it matches no path."""
        for rule in self.about(verdict, tool):
            if rule.specifier and covers_path(self._anchors(rule), path):
                return rule
        return None

    def paths(self, verdict: Verdict, tool: str) -> list[Path]:
        """What exists now of all that the path rules name. A folder stands for its content."""
        found: list[Path] = []
        for rule in self.about(verdict, tool):
            for start, parts in self._anchors(rule) if rule.specifier else ():
                if not parts:
                    found += [start] if start.exists() else []
                elif verdict != "allow":
                    matches = map(Path, self._search(start, parts).find())
                    found += [path for path in matches if covers_path(self._anchors(rule), path)]
        return list(dict.fromkeys(path.resolve() for path in found))

    def _search(self, start: Path, parts: list[str]) -> Folders:
        start = self._root if self._root.is_relative_to(start) and "**" in parts else start
        folders = Folders([start], partial(fnmatch, pat=parts[-1]))
        return self._searches.setdefault((start, parts[-1]), folders)

    def _parse(self, text: str) -> Rule:
        return parse_rule(text, "allow", REMEMBERED, self._root)


def path_rule(tool: str, path: Path) -> str:
    """The rule for exactly this file or folder."""
    absolute = re.sub(r"^(\w):/", r"/\1/", path.as_posix())
    return "{}(/{})".format(tool, re.sub(r"[*?\[]", r"[\g<0>]", absolute))
