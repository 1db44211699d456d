"""A trace for the terminal: a line for each step and for each call."""

from __future__ import annotations

from collections.abc import Iterator

from finback.app.figures import Currency, cost, duration, moment, price
from finback.app.receipt import receipt_lines
from finback.core.printable import printable
from finback.frontends.trace import words
from finback.frontends.trace.steps import Call, Step, Trace
from finback.frontends.wording import brief, for_user

WIDTH = 88
MARGIN = " " * 10


def lines(trace: Trace, currency: Currency) -> Iterator[str]:
    about, header = trace.about, trace.header
    day = moment(about.created, "%Y-%m-%d")
    yield printable(f"{about.id}  {day}  {header.model} ({header.effort})  {about.folder}")
    yield from map(printable, _steps(trace.steps, currency))
    yield ""
    yield " · ".join(f"{name} {value}" for name, value in words.totals(trace, currency).items())


def _steps(steps: list[Step], currency: Currency) -> Iterator[str]:
    for step in steps:
        head = f"{moment(step.at, '%H:%M:%S')}  {words.label(step)}"
        if step.kind == "reply":
            figures = words.figures(step.usage, currency)
            yield f"{head}  {step.state}  {duration(step.seconds)}, {figures}"
            if step.text:
                yield f"{MARGIN}  {brief(step.text, WIDTH)}"
        elif step.usage.input:
            reason = brief(step.text, 40) if step.warning else ""
            yield f"{head}  {words.figures(step.usage, currency)}  {reason}".rstrip()
        else:
            yield f"{head}  {brief(words.bare(step), WIDTH)}".rstrip()
        if step.ending and step.ending.receipt:
            yield from (f"{MARGIN}  {s}" for s in receipt_lines(step.ending.receipt, currency))
        for call in step.calls:
            if step.kind == "reply":
                yield f"{MARGIN}  > {brief(words.subject(call), 60)}  [{_facts(call, currency)}]"
            inner = [step for step in call.steps if step.kind != "note"]
            yield from (f"{MARGIN}  | {line}" for line in _steps(inner, currency))


def _facts(call: Call, currency: Currency) -> str:
    facts = [brief(fact, WIDTH) for fact in words.facts(call)]
    if price(call.bill, currency):
        facts.append(cost(call.bill, currency))
    if call.finished and call.finished.result.is_error and not call.finished.denied:
        facts.append(brief(for_user(call.finished.result.text), 60))
    return " · ".join(facts)
