"""One shell line held against the rules, and whether it is harmless enough to need none."""

from __future__ import annotations

import os
import re
from pathlib import Path

from finback.core.effects import Command, Grants
from finback.core.language import tr
from finback.host.workspace import within
from finback.policy import changes
from finback.policy.findings import Finding, by_rule
from finback.policy.git import read_git
from finback.policy.paths import Paths
from finback.policy.readonly import MOVES, TEXT_ONLY, only_reads
from finback.policy.rules import Rule, Verdict
from finback.policy.shell import parse
from finback.policy.spellings import loose_commands, rule_for, spellings, with_variables
from finback.policy.stages import is_mixed, stages
from finback.policy.syntax import Step, Word, has_option
from finback.policy.targets import Targets, is_scratch

_SEARCHES = ("grep", "egrep", "fgrep", "rg", "diff", "git", "select-string", "get-childitem")
_FOLLOWS_LINKS = {"grep": "R", "egrep": "R", "fgrep": "R", "diff": "r", "tree": "l"}
_FOLLOWS_LINKS |= dict.fromkeys(("rg", "fd", "find", "ls", "du"), "L")
_PROVIDER = re.compile(r"(?i)\b(env|variable|function|alias|hklm|hkcu|cert|wsman|temp):|::")
"""What PowerShell reads like a folder, though it is none."""


class Line:
    def __init__(self, command: Command, paths: Paths) -> None:
        self.command = command
        self.script = parse(command)
        self.paths = paths
        self.workspace = paths.workspace
        self.targets = Targets(command, self.script)

    def forbidden(self) -> list[Finding]:
        """What deny and ask rules say, about its commands and about the files that they name."""
        texts = [" ".join(self.command.line.split())]
        texts += [text for step in self.script.steps for text in spellings(step)]
        # A rule with no pattern is about the tool, and has been applied to the call as a whole.
        rules = [rule for rule in self.paths.rules.against(self.command.shell) if rule.specifier]
        if rules and not self.script.understood:
            texts += loose_commands(self.command)
        findings = [by_rule(rule) for rule in rules if any(map(rule.covers_command, texts))]
        if rules and not self.script.understood and not findings:
            reason = tr("It cannot be read well enough to check it against your rules.")
            findings.append(Finding("ask", reason))
        if any(r.verdict != "allow" and r.tool in ("read", "edit") for r in self.paths.rules):
            for step in self.script.steps:
                findings += self._ruled_files(step)
        return findings

    def unvouched(self, *, edits_are_free: bool) -> list[Finding]:
        """A question for each command that is neither allowed by a rule nor plainly harmless."""
        reason = tr("It may change something, or read outside the workspace.")
        if self.paths.rules.allows_all(self.command.shell):
            return []
        if not self.script.understood:
            return [Finding("ask", reason)]
        findings = []
        for step in self.script.steps:
            if not (self._is_harmless(step) or step.carried or self.allowed_by(step)):
                findings.append(Finding("ask", reason, rule=self.rule_for(step)))
            findings += self._redirects(step, edits_are_free)
        return findings

    def riders(self, background: bool) -> list[Finding]:
        """A program must not share the grants of a git command that it cannot be parted from."""
        if not is_mixed(self.script) or (stages(self.command) and not background):
            return []
        reason = tr(
            "Git and remote commands cannot share a pipe, loop, `if` or `$(...)` with another "
            "program. Write them apart, as in `x=$(program) && git add $x`."
        )
        return [Finding("deny", reason)]

    def only_reads(self) -> bool:
        """Wherever it reads, and though it may change folder."""
        steps = self.script.steps
        reads = all((only_reads(s) or s.program in MOVES) and not s.writes for s in steps)
        return reads and self.script.understood

    def is_harmless(self) -> bool:
        steps = self.script.steps
        return self.script.understood and all(self._is_harmless(s) and not s.writes for s in steps)

    def plainly_changes(self) -> bool:
        """For plan mode: a refusal says more than an error from the sandbox would."""
        for step in self.script.steps:
            git = read_git(step)
            changes_git = git and not git.spares_repository and git.kind != "unknown"
            files = self.resolve(step, changes.written(step))
            if changes_git or changes.deletions(step) or any(map(self.is_users, files)):
                return True
        return False

    def allowed_by(self, step: Step) -> Rule | None:
        """The allow rule that covers it; one without a wildcard if there is one."""
        if not self.script.understood:
            return None
        texts = [with_variables(step, text) for text in spellings(step)[:2]]
        allowing = self.paths.rules.about("allow", self.command.shell)
        rules = [rule for rule in allowing if any(map(rule.covers_command, texts))]
        return min(rules, key=lambda rule: rule.has_wildcard, default=None)

    def rule_for(self, step: Step, exact: bool = False) -> str:
        return rule_for(step, self.command.shell, exact) if self.script.understood else ""

    def ask_unless_allowed(self, step: Step, reason: str, grants: Grants) -> Finding:
        verdict: Verdict = "allow" if self.allowed_by(step) else "ask"
        return Finding(verdict, reason, grants, self.rule_for(step, exact=True))

    def is_users(self, path: Path) -> bool:
        """Whether it is more than scratch space."""
        if self.workspace.can_write(path):
            return True
        return not (is_scratch(path) or self.workspace.is_temp(path))

    def resolve(self, step: Step, words: list[Word]) -> list[Path]:
        return [path for word in words for path in self.targets.paths(step, word) or []]

    def named(self, step: Step) -> list[Word]:
        """Every word that might be a file, the values in `--file=x`, `-fx` and `x,y` too."""
        words = list(step.reads)
        for word in step.words[1:] if step.program not in TEXT_ONLY else ():
            words.append(word)
            inner = re.split(r"^-\w|^-[\w-]+[=:]|,", word.text) + re.split(r"^-\w+[=:]", word.text)
            words += [Word(text) for text in dict.fromkeys(inner) if text and text != word.text]
        return words

    def _ruled_files(self, step: Step) -> list[Finding]:
        changed = changes.written(step) + [d.target for d in changes.deletions(step)]
        reads = [path for path in self.resolve(step, self.named(step)) if os.path.lexists(path)]
        findings = [f for path in reads for f in self.paths.ruled("read", path)]
        findings += [f for p in self.resolve(step, changed) for f in self.paths.ruled("edit", p)]
        for deletion in changes.deletions(step):
            folders = self.resolve(step, [] if deletion.picks else [deletion.target])
            kept = (p for p in self.paths.rules.paths("deny", "edit") if within(p, folders))
            findings += [f for path in kept for f in self.paths.ruled("edit", path)]
        return findings

    def _is_harmless(self, step: Step) -> bool:
        """Provably read-only, and all that it can read is in the workspace."""
        if not only_reads(step) and not (step.program in MOVES and step.is_on_path):
            return False
        if self.script.sets_state:
            return False
        if step.wraps:
            return not step.reads or self._is_harmless(Step(reads=step.reads, moves=step.moves))
        if self._may_stray(step):
            return False
        paths: list[Path] = []
        for word in [changes.HERE, *self.named(step)]:
            if (found := self.targets.paths(step, word)) is None:
                return False
            paths += filter(os.path.lexists, found)
        if step.program in _SEARCHES:
            hidden = self.paths.stores + self.paths.rules.paths("deny", "read")
            if any(within(path, paths) and os.path.lexists(path) for path in hidden):
                return False
        return all(self.workspace.can_read(p) and not self.paths.is_hidden(p) for p in paths)

    def _may_stray(self, step: Step) -> bool:
        """It may read what none of its words names as a file."""
        if step.program in MOVES and not step.operands():
            return True
        if self.command.shell == "pwsh":
            follows = re.search(r"(?i)\s-fol", step.text)  # -FollowSymlink
            if follows or any(_PROVIDER.search(word.text) for word in self.named(step)):
                return True
        letter = _FOLLOWS_LINKS.get(step.program, "")
        if has_option(step.arguments, letter, "follow", "dereference-recursive", "files0-from"):
            return True
        return any("/dev/" in word.text for word in step.reads)

    def _redirects(self, step: Step, edits_are_free: bool) -> list[Finding]:
        """A rule that allows a command does not allow it to be sent into a file."""
        findings = []
        for word in step.writes:
            paths = self.targets.paths(step, word)
            free = self.workspace.can_write if edits_are_free else self.paths.may_edit
            if paths is None or not all(map(free, paths)):
                findings.append(Finding("ask", tr("It writes to {path}.", path=word.text)))
        return findings
