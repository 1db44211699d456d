"""The coding agent's policy: the last word on every call."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from finback.core.effects import Action, Command, Decision, Grants
from finback.core.language import tr
from finback.host.workspace import Workspace
from finback.policy.findings import NETWORK, Finding, by_rule, combine, needs_network
from finback.policy.modes import Mode, stricter
from finback.policy.paths import Paths, Undo
from finback.policy.rulebook import Rulebook, path_rule
from finback.policy.rules import RuleSource, host_of

_ALWAYS_FREE = {"job", "todo_write", "subagent", "ask_user", "more_tools", "web_search"}
"""They change nothing themselves. What a subagent does comes back here, call by call."""
# A URL, or a bare host name. `main.py` is no host, so a rare ending needs a slash after it.
_ADDRESS = (
    r"https?://[!-~]+|(?<![A-Za-z0-9.@/-])(?:[A-Za-z0-9-]{1,63}\.){1,8}"
    r"(?:com|org|net|io|dev|cn|edu|gov|ai|[a-z]{2,8}(?=/))(?![A-Za-z0-9-]|\.[A-Za-z0-9])"
)


class CodingPolicy:
    def __init__(
        self,
        workspace: Workspace,
        mode: Mode,
        rules: Rulebook,
        sandbox_level: Callable[[], str],
        undo: Undo,
        parent: CodingPolicy | None = None,
    ) -> None:
        self.rules = rules
        """Iterate for each `Rule` with its origin; `remember` and `forget` edit the saved ones."""
        self.paths = Paths(workspace, rules, undo)
        self._mode = mode
        self._sandbox_level = sandbox_level
        self._parent = parent
        self._settled: set[str] = parent._settled if parent else set()
        """Topics that need no more asking in this conversation."""
        self._declined: set[str] = set()
        """Lines that asked for what the sandbox had refused them, and got no yes."""

    @property
    def mode(self) -> Mode:
        return stricter(self._mode, self._parent.mode) if self._parent else self._mode

    @mode.setter
    def mode(self, mode: Mode) -> None:
        self._mode = mode

    def narrowed(self, mode: Mode, *sources: RuleSource) -> CodingPolicy:
        """A copy that is never in a looser mode than this one, and shares its answers."""
        workspace = self.paths.workspace
        rules = Rulebook(workspace.root, sources, self.rules)
        return CodingPolicy(workspace, mode, rules, self._sandbox_level, self.paths.undo, self)

    def mention(self, text: str) -> None:
        """The sites named in the user's words or in search results may be fetched."""
        for address in re.findall(_ADDRESS, text):
            self._settled.add("site " + host_of(re.split(r"""[)>"'`,;]""", address)[0]))

    def preapprove(self, line: str) -> None:
        """A check that the user gave. In any other folder the same words mean something else."""
        self._settled.add("line " + line.strip())

    def unreadable(self) -> list[Path]:
        """For the sandbox: what `Read` deny rules name."""
        return self.rules.paths("deny", "read")

    def unwritable(self) -> list[Path]:
        """For the sandbox: what `Edit` deny rules name."""
        return self.rules.paths("deny", "edit")

    async def decide(self, action: Action, /) -> Decision:
        findings = self._forbidden(action) if self.rules.forbids_anything else []
        if command := action.effects.command:
            command = self._without_declined_needs(command)
            background = bool(action.arguments.get("run_in_background"))
            findings += await self._command(command, background)
        elif self.mode == "bypassPermissions":
            effects = action.effects
            findings.append(Finding("allow", "", Grants(read=effects.reads, write=effects.writes)))
        else:
            findings += await self._call(action)
        findings = [self._settle(finding) for finding in findings]
        decision = combine(findings)
        if command and command.needs and decision.verdict != "allow":
            self._declined.add(command.line)
        if decision.verdict != "ask":
            return decision

        def on_approval(always: bool) -> None:
            self._declined.discard(command.line if command else "")
            self._settled.update(f.lasts for f in findings if f.lasts and f.verdict == "ask")
            for rule in decision.rules if always else ():
                self.rules.remember(rule)

        return replace(decision, on_approval=on_approval)

    def _without_declined_needs(self, command: Command) -> Command:
        """After a no the line runs in the plain sandbox again: its script may have been mended."""
        if command.line not in self._declined:
            return command
        self._declined.remove(command.line)
        return replace(command, needs=None)

    def _settle(self, finding: Finding) -> Finding:
        if finding.lasts == NETWORK and (rules := self.rules.about("deny", NETWORK)):
            return by_rule(rules[0])
        if finding.lasts and self._is_settled(finding.lasts):
            return replace(finding, verdict="allow")
        return finding

    def _is_settled(self, topic: str) -> bool:
        if topic == NETWORK and self.rules.about("deny", NETWORK):
            return False
        return topic in self._settled or (topic == NETWORK and self.rules.allows_all(NETWORK))

    def _forbidden(self, action: Action) -> list[Finding]:
        """Deny and ask rules hold in every mode."""
        effects, tool = action.effects, action.tool
        findings = [
            by_rule(rule)
            for rule in self.rules.against(tool)
            if rule.specifier is None
            or rule.covers_arguments(action.arguments)
            or any(map(rule.covers_url, effects.urls))
        ]
        paths = [*effects.reads, *effects.writes]
        if paths and isinstance(spelled := action.arguments.get("file_path"), str):
            paths.append(self.paths.workspace.root / spelled)  # a rule may name the link itself
        return findings + [finding for path in paths for finding in self.paths.ruled(tool, path)]

    async def _call(self, action: Action) -> list[Finding]:
        """Any tool but the shell."""
        effects, tool = action.effects, action.tool
        changes = bool(effects.writes) or not (effects.read_only or tool in _ALWAYS_FREE)
        if changes and self.mode == "plan":
            return [_plan_only()]
        findings = [f for path in effects.reads for f in self.paths.read(path, tool)]
        if tool.startswith("mcp__") or tool == "get_weather":
            if not self.rules.allows_all(tool):
                reason = tr("This is the first use of {tool}.", tool=tool)
                findings.append(Finding("ask", reason, rule=tool, lasts="tool " + tool))
            return findings
        findings += [f for url in effects.urls for f in self._fetch(tool, url)]
        for path in effects.writes:
            findings += await self.paths.write(path, tool) or await self._edit(tool, path)
        changes_no_file = changes and not effects.writes
        if changes_no_file and self.mode == "manual" and not self.rules.allows_all(tool):
            findings.append(Finding("ask", _manual(), rule=tool))
        return findings

    def _fetch(self, tool: str, url: str) -> list[Finding]:
        if any(rule.covers_url(url) for rule in self.rules.about("allow", tool)):
            return []
        host = host_of(url)
        reason = tr("Neither you nor a search result named {host}.", host=host or url)
        if not re.fullmatch(r"[\w.:-]+", host):
            return [Finding("ask", reason)]
        return [Finding("ask", reason, rule=f"WebFetch(domain:{host})", lasts="site " + host)]

    async def _edit(self, tool: str, path: Path) -> list[Finding]:
        """An ordinary file in the workspace."""
        reason = _manual() if self.mode == "manual" else await self._no_undo()
        if not reason or self.paths.may_edit(path, tool):
            return []
        return [Finding("ask", reason, rule=path_rule("Edit", path))]

    async def _no_undo(self) -> str:
        problem = await self.paths.undo.problem()
        return tr("Changes cannot be undone: {problem}", problem=problem) if problem else ""

    async def _command(self, command: Command, background: bool) -> list[Finding]:
        from finback.policy.commands import Line
        from finback.policy.risks import risks_of

        line = Line(command, self.paths)
        findings = line.forbidden() if self.rules.forbids_anything else []
        if self.mode == "bypassPermissions":
            return [*findings, Finding("allow", grants=Grants(unsandboxed=True))]
        level = self._sandbox_level()
        sandboxed = level != "none"
        if self.mode == "plan":
            safe = not line.plainly_changes() if sandboxed else line.is_harmless()
            if not safe or command.needs:
                return [*findings, _plan_only()]
            return [*findings, Finding("allow", grants=Grants(frozen=True))]

        # After a yes every command gets the network, so that they all share one loopback again.
        usual = Grants(write=tuple(self._granted_folders()), network=self._is_settled(NETWORK))
        findings.append(Finding("allow", grants=usual))
        if command.needs:
            findings += await self._refused(command.needs)
        risks = await risks_of(line, shared_network=level == "landlock")
        if self._is_users_check(command):
            return findings + [replace(risk, verdict="allow") for risk in risks]

        findings += risks
        if sandboxed:
            findings += line.riders(background)
        if self.mode != "auto" or not sandboxed:
            findings += line.unvouched(edits_are_free=sandboxed and self.mode == "acceptEdits")
        elif not line.only_reads() and (reason := await self._no_undo()):
            findings += [replace(f, reason=reason) for f in line.unvouched(edits_are_free=False)]
        return findings

    def _is_users_check(self, command: Command) -> bool:
        at_root = command.cwd == self.paths.workspace.root
        return at_root and "line " + command.line.strip() in self._settled

    def _granted_folders(self) -> list[Path]:
        """Commands may write where an `Edit` rule allows, short of credentials and settings."""
        paths = self.paths
        outside = [p for p in self.rules.paths("allow", "edit") if not paths.workspace.can_write(p)]
        return [
            p for p in outside if not paths.is_protected(p) and not paths.touches_credentials(p)
        ]

    async def _refused(self, needs: Grants) -> list[Finding]:
        """Questions for just what the sandbox refused the last time."""
        findings = [needs_network(NETWORK)] if needs.network else []
        for path in needs.read:
            findings += self.paths.ruled("read", path) + self.paths.read(path)
        for path in needs.write:
            reason = tr("It writes to {path}.", path=path)
            plain = [Finding("ask", reason, Grants(write=(path,)))]
            findings += self.paths.ruled("edit", path) + (await self.paths.write(path) or plain)
        if needs.git:
            findings.append(Finding("ask", tr("It writes to .git."), Grants(git=True)))
        if needs.credentials:
            reason = tr("It reads your credentials.")
            findings.append(Finding("ask", reason, Grants(credentials=True)))
        if needs.unsandboxed:
            reason = tr("It can only run outside the sandbox.")
            findings.append(Finding("ask", reason, Grants(unsandboxed=True)))
        return findings


def _plan_only() -> Finding:
    return Finding("deny", tr("Plan mode allows only reading, so nothing was changed."))


def _manual() -> str:
    return tr("Manual mode asks before each change.")
