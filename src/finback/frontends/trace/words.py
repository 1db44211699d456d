"""The words and figures that the text and the page share."""

from __future__ import annotations

from finback.app.figures import Currency, cached, cost, duration
from finback.core.language import tr
from finback.core.messages import Usage
from finback.core.toolnames import describe
from finback.frontends.trace.steps import Call, Step, Trace, every_reply, total, turns


def figures(usage: Usage, currency: Currency) -> str:
    return tr(
        "in {input:,} ({cached} cached), out {output:,}, {cost}",
        input=usage.input,
        cached=cached(usage),
        output=usage.output,
        cost=cost(usage, currency),
    )


def totals(trace: Trace, currency: Currency) -> dict[str, str]:
    usage, replies = total(trace.steps), list(every_reply(trace.steps))
    return {
        tr("Steps"): f"{len(replies):,}",
        tr("Calls"): f"{sum(len(step.calls) for step in replies):,}",
        tr("Time"): duration(sum(end - start for start, end in turns(trace.steps))),
        tr("Input tokens"): f"{usage.input:,}",
        tr("Cached"): cached(usage),
        tr("Output tokens"): f"{usage.output:,}",
        tr("Cost"): cost(usage, currency),
    }


def label(step: Step) -> str:
    if step.ending:
        state = step.ending.state
        return state if step.topic in ("done", "cancelled") else f"{state} ({step.topic})"
    return {
        "user": tr("user"),
        "note": tr("note: {topic}", topic=step.topic),
        "reply": tr("step {number}", number=step.number),
        "retry": tr("retry"),
        "notice": tr("notice"),
        "attempt": tr("attempt {number}", number=step.topic),
        "answer": tr("answer"),
    }.get(step.kind, step.topic)


def subject(call: Call) -> str:
    return " ".join(describe(call.call)).strip()


def facts(call: Call) -> list[str]:
    """The policy's decision and, if the call ran, how it ended and how long it took."""
    ran = [_outcome(call), duration(call.seconds)] if call.started else []
    return [_decision(call), *ran]


def _decision(call: Call) -> str:
    if call.finished and call.finished.denied:
        return tr("denied: {reason}", reason=call.finished.denied)
    if not call.started:
        return tr("not run")
    reason = call.started.allowed_because
    return tr("allowed: {reason}", reason=reason) if reason else tr("allowed")


def _outcome(call: Call) -> str:
    if not call.finished:
        return tr("no result")
    if call.finished.exit_code is not None:
        return tr("exit {code}", code=call.finished.exit_code)
    return tr("error") if call.failed else tr("ok")


def bare(step: Step) -> str:
    return step.text.removeprefix("<system-reminder>\n").removesuffix("\n</system-reminder>")
