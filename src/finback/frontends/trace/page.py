"""A trace as one page that runs no script and loads nothing."""

from __future__ import annotations

import html
from pathlib import Path

from finback.agent.keeping import clip
from finback.app.figures import Currency, cached, cost, duration, moment
from finback.app.receipt import receipt_lines
from finback.core.language import language, tr
from finback.core.printable import printable
from finback.frontends.trace import charts, words
from finback.frontends.trace.steps import Call, Step, Trace, replies, turns
from finback.frontends.wording import brief

TOKENS_SHOWN = 3000
ROWS_A_BLOCK = 100
"""The browser lays out only the blocks that are in view."""


def render(trace: Trace, currency: Currency) -> str:
    about, header, steps = trace.about, trace.header, trace.steps
    facts = [moment(about.created), f"{header.model} ({header.effort})", about.folder, about.id]
    totals = words.totals(trace, currency).items()
    drawn = (
        [charts.timeline(steps), charts.context(steps), charts.cost(steps, currency)]
        if replies(steps) and turns(steps)
        else []
    )
    rows = [_row(step, currency, anchored=True) for step in steps]
    blocks = ("\n".join(rows[n : n + ROWS_A_BLOCK]) for n in range(0, len(rows), ROWS_A_BLOCK))
    columns = ["", "", "", tr("Time"), tr("Input"), tr("Cached"), tr("Output"), tr("Cost")]
    return f"""<!doctype html>
<html lang="{language()}"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{_text(brief(about.title, 60))} · finback</title>
<style>{Path(__file__).with_name("page.css").read_text("utf-8")}</style>
<h1>{_text(brief(about.title, 140))}</h1>
<p class="facts">{_text(" · ".join(facts))}</p>
<dl>{"".join(f"<div><dt>{_text(k)}</dt><dd>{_text(v)}</dd></div>" for k, v in totals)}</dl>
<div class="figures">{"".join(drawn)}</div>
<input type="checkbox" id="problems"><label for="problems">{_text(tr("Only problems"))}</label>
<main><div class="row heads">{_cells(columns)}</div>
{"".join(f"<section>{block}</section>" for block in blocks)}
</main></html>
"""


def _row(step: Step, currency: Currency, anchored: bool = False) -> str:
    """A line of the table, which opens to show the whole step."""
    body = [_block(tr("Reasoning"), step.reasoning), _block("", words.bare(step))]
    body.append(_block(tr("Receipt"), "\n".join(_receipt(step, currency))))
    attributes, problem = "", step.warning
    if step.kind == "attempt":
        body += [_row(inner, currency, anchored) for inner in step.calls[0].steps]
        attributes = " open"
    elif step.kind == "reply":
        asked = f"{step.topic} · {step.state} · {duration(step.seconds)}"
        body.insert(0, f'<p class="facts">{_text(asked)}</p>')
        body += [_call(call, currency) for call in step.calls]
        attributes = f' id="step-{step.number}"' if anchored else ""
        problem = problem or any(call.failed for call in step.calls)
    kind = f"{step.kind} problem" if problem else step.kind
    return (
        f'<details class="{kind}"{attributes}><summary class="row">'
        f"{_cells(_columns(step, currency))}</summary><div>{''.join(body)}</div></details>"
    )


def _columns(step: Step, currency: Currency) -> list[str]:
    calls = step.calls[:8] if step.kind == "reply" else []
    gist = ", ".join(brief(words.subject(call), 80) for call in calls)
    gist = gist or brief(words.bare(step), 200) or " · ".join(_receipt(step, currency))
    cells = [moment(step.at, "%H:%M:%S"), words.label(step), gist]
    usage, bill, seconds = step.usage, step.bill, step.until - step.at
    if step.ending:
        usage, bill, seconds = step.ending.usage, step.ending.usage, step.ending.seconds
    if usage.input or step.kind == "reply":
        cells += [duration(seconds) if seconds else "", f"{usage.input:,}"]
        cells += [cached(usage), f"{usage.output:,}", cost(bill, currency)]
    return cells


def _receipt(step: Step, currency: Currency) -> list[str]:
    """Less its last line, whose time and cost have their columns."""
    receipt = step.ending and step.ending.receipt
    return receipt_lines(receipt, currency)[:-1] if receipt else []


def _call(call: Call, currency: Currency) -> str:
    facts = words.facts(call)
    if call.steps:
        facts.append(words.figures(call.bill, currency))
    sent = call.call.shown_arguments
    arguments = "\n".join(f"{name}: {value}" for name, value in sent.items()) or call.call.arguments
    inner = "".join(_row(step, currency) for step in call.steps)
    result = call.finished.result.text if call.finished else ""
    kind = "call failed" if call.failed else "call"
    return (
        f'<div class="{kind}"><p><b>{_text(call.call.name)}</b> '
        f'<span class="facts">{_text(" · ".join(facts))}</span></p>'
        f"{_block('', arguments)}{inner}{_block(tr('Result'), result)}</div>"
    )


def _block(title: str, text: str) -> str:
    heading = f"<h4>{_text(title)}</h4>" if title else ""
    return f"{heading}<pre>{_text(clip(text, TOKENS_SHOWN))}</pre>" if text else ""


def _cells(texts: list[str]) -> str:
    return "".join(f"<span>{_text(text)}</span>" for text in texts)


def _text(text: str) -> str:
    return html.escape(printable(text))
