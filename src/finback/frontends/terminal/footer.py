"""The line under the prompt: mode, sandbox, model, context, cache rate and cost."""

from __future__ import annotations

from finback.agent.gauge import context_tokens
from finback.app.figures import cached, cost
from finback.app.session import Session
from finback.core.language import tr
from finback.frontends.bill import Bill
from finback.frontends.terminal.lines import ACCENT, BAD, DIM, WARNING, Line, width_of
from finback.frontends.wording import mode_names
from finback.llm.prices import is_peak, spec_for


def footer(session: Session, bill: Bill, sandbox: str, width: int) -> Line:
    """In a narrow window, the parts with the highest numbers go first."""
    agent, usage = session.agent, bill.usage
    mode, options = agent.permissions.mode, agent.options
    bypass = mode == "bypassPermissions"
    unguarded = bypass or sandbox == "none"
    jobs = sum(job.running for job in agent.shell.jobs.values())
    tokens = context_tokens(session.chat)
    share = tokens / agent.model.context_window
    size = f"{tokens / 1000:.0f}k ({share:.0%})"
    rate = tr("cache {rate}", rate=cached(usage)) if usage.input else ""
    tariff = ""
    if spec_for(options.model, options.models).off_peak != 1:
        tariff = tr("peak") if is_peak() else tr("off-peak")
    left = [
        (0, BAD if bypass else ACCENT, mode_names()[mode]),
        (3, WARNING, tr("no sandbox")) if unguarded else (3, DIM, sandbox),
        (7, DIM, f"{options.model} {options.effort}"),
        (4, WARNING, tr("jobs {count}", count=jobs) if jobs else ""),
        (4, WARNING, tr("check set") if session.until else ""),
    ]
    right = [
        (2, WARNING if share > 0.7 else DIM, tr("context {size}", size=size)),
        (6, DIM, rate),
        (1, DIM, cost(usage, session.setup.currency)),
        (5, DIM, tariff),
    ]
    for most in range(7, -1, -1):
        start, end = ([("", "  "), *_dotted(left, most)], _dotted(right, most))
        if (room := width - width_of(start + end)) >= 2:
            break
    return [*start, ("", " " * room), *end]


def _dotted(parts: list[tuple[int, str, str]], most: int) -> Line:
    kept = [(style, text) for rank, style, text in parts if text and rank <= most]
    return [piece for part in kept for piece in ((DIM, " · "), part)][1:]
