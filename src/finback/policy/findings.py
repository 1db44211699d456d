"""Each check returns findings. The strictest one decides, and the grants of all add up."""

from __future__ import annotations

from msgspec import Struct

from finback.core.effects import Decision, Grants
from finback.core.language import tr
from finback.host.grants import add_grants
from finback.policy.rules import Rule, Verdict

NETWORK = "Network"
"""The rule, and the topic of a yes, that opens the network to commands."""
_MAX_REASONS = 4


class Finding(Struct, frozen=True):
    verdict: Verdict
    reason: str = ""
    grants: Grants = Grants()
    rule: str = ""
    """What "always" would save. Without one, "always" is not offered."""
    lasts: str = ""
    """A plain yes also settles later questions on this topic, for the conversation."""


def by_rule(rule: Rule) -> Finding:
    if rule.verdict == "deny":
        reason = tr("The rule {rule} in {origin} denies this.", rule=rule.text, origin=rule.origin)
    else:
        reason = tr("The rule {rule} in {origin} asks first.", rule=rule.text, origin=rule.origin)
    return Finding(rule.verdict, reason)


def needs_network(rule: str, allowed: bool = False) -> Finding:
    reason = tr("It needs the network. A yes holds for the rest of this conversation.")
    return Finding(
        "allow" if allowed else "ask", reason, Grants(network=True), rule or NETWORK, NETWORK
    )


def combine(findings: list[Finding]) -> Decision:
    if not findings:
        return Decision("allow")
    if denial := next((f for f in findings if f.verdict == "deny"), None):
        return Decision("deny", denial.reason)
    grants = add_grants(finding.grants for finding in findings)
    questions = [finding for finding in findings if finding.verdict == "ask"]
    if not questions:
        return Decision("allow", grants=grants)
    reasons = list(dict.fromkeys(question.reason for question in questions))
    if len(reasons) > _MAX_REASONS:
        reasons[_MAX_REASONS:] = ["…"]
    rules = tuple(dict.fromkeys(question.rule for question in questions))
    return Decision("ask", " ".join(reasons), grants, rules if all(rules) else ())
