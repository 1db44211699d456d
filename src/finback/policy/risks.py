"""What in a shell line the sandbox would refuse or undo could not mend, and the grants to do it."""

from __future__ import annotations

from finback.core.effects import Grants
from finback.core.language import tr
from finback.policy import changes
from finback.policy.commands import Line
from finback.policy.deleting import deleting_risks
from finback.policy.findings import Finding, needs_network
from finback.policy.git_risks import git_risks
from finback.policy.pushes import runs_foreign_hooks
from finback.policy.reach import reach_of
from finback.policy.readonly import only_reads
from finback.policy.syntax import Step


async def risks_of(line: Line, shared_network: bool) -> list[Finding]:
    """`shared_network` is for a sandbox that cannot tell loopback from the internet."""
    findings: list[Finding] = []
    for step in line.script.steps:
        findings += _credentials(line, step)
        if only_reads(step) and not step.writes:
            continue
        findings += _reach(line, step, shared_network)
        findings += await git_risks(line, step)
        for path in filter(line.is_users, line.resolve(step, changes.written(step))):
            findings += await line.paths.write(path)
        findings += await deleting_risks(line, step)
    return findings


def _credentials(line: Line, step: Step) -> list[Finding]:
    far = [word for word in line.named(step) if word.text.startswith((".", "/", "~"))]
    stores = filter(line.paths.holds_credentials, line.resolve(step, far))
    return [finding for path in stores for finding in line.paths.read(path)]


def _reach(line: Line, step: Step, shared_network: bool) -> list[Finding]:
    reach = reach_of(step)
    if reach == "remote":
        reason = tr("`{command}` acts on another system in your name.", command=step.text)
        runs_hooks = any(runs_foreign_hooks(line, each) for each in line.script.steps)
        grants = Grants(network=True, credentials=not runs_hooks)
        return [line.ask_unless_allowed(step, reason, grants)]
    if reach == "network" or (reach == "loopback" and shared_network):
        return [needs_network(line.rule_for(step), bool(line.allowed_by(step)))]
    return []
