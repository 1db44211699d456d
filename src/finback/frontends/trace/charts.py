"""The page's timeline and charts, as SVG. Each series is one path, however many steps it has."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Sequence
from html import escape
from itertools import accumulate

from finback.app.figures import Currency, cached, duration, money, price
from finback.core.language import tr
from finback.frontends.trace import words
from finback.frontends.trace.steps import Step, every_call, replies, total, turns, with_attempts

WIDTH, HEIGHT = 1000, 100
MOST_LINKS = 250
THINNEST = 0.6


def timeline(steps: list[Step]) -> str:
    """Working time only: the waits for the user are cut out."""
    spans = turns(steps)
    starts = [start for start, _ in spans]
    offsets = [0.0, *accumulate(end - start for start, end in spans)]
    length = offsets[-1] or 1

    def x(at: float) -> float:
        turn = max(0, bisect.bisect(starts, at) - 1)
        return WIDTH * min(offsets[turn] + max(0, at - starts[turn]), offsets[turn + 1]) / length

    def bars(kind: str, lane: int, times: Iterable[tuple[float, float]]) -> str:
        boxes = ((x(at), max(THINNEST, WIDTH * seconds / length)) for at, seconds in times)
        return _path(kind, (f"M{a:.1f} {8 + 50 * lane}h{w:.1f}v34h-{w:.1f}z" for a, w in boxes))

    shown = sorted(replies(steps), key=lambda step: step.at)
    calls = list(every_call(shown))
    marks = [
        bars("model", 0, ((step.at, step.seconds) for step in shown)),
        bars("tool", 1, ((call.at, call.seconds) for call in calls if not call.failed)),
        bars("bad", 1, ((call.at, call.seconds) for call in calls if call.failed)),
        _rules("turn", (x(start) for start in starts[1:])),
        _links(shown, [x(step.at) for step in shown]),
    ]
    legend = {"model": tr("model"), "tool": tr("tools"), "bad": tr("failed or denied")}
    ticks = ["0", duration(length / 2), duration(length)]
    return _figure("lanes", tr("Timeline"), legend, marks, [tr("model"), tr("tools")], ticks)


def context(steps: list[Step]) -> str:
    shown, steps = replies(steps), with_attempts(steps)
    top = max(step.usage.input for step in shown) or 1
    counted = accumulate(step.kind == "reply" for step in steps)
    rewrites = [n for n, step in zip(counted, steps, strict=True) if step.kind == "rewrite"]
    marks = [
        _area("miss", [step.usage.input / top for step in shown]),
        _area("hit", [step.usage.hit / top for step in shown]),
        _rules("rewrite", (WIDTH * n / len(shown) for n in rewrites)),
    ]
    legend = {"hit": tr("cached"), "miss": tr("not cached")}
    legend |= {"rewrite": tr("history rewritten")} if rewrites else {}
    return _by_step(tr("Context, in tokens"), legend, marks, [f"{top:,}", f"{top // 2:,}"], shown)


def cost(steps: list[Step], currency: Currency) -> str:
    flat = with_attempts(steps)
    running = accumulate(price(step.bill, currency) for step in flat)
    spent = [sum_ for sum_, step in zip(running, flat, strict=True) if step.kind == "reply"]
    top = max(spent[-1], price(total(steps), currency))
    marks = [_area("cost", [amount / (top or 1) for amount in spent])]
    labels = [money(top, currency), money(top / 2, currency)]
    return _by_step(tr("Cost so far"), {}, marks, labels, replies(steps))


def _by_step(
    title: str, legend: dict[str, str], marks: list[str], labels: list[str], replies: list[Step]
) -> str:
    links = _links(replies, [WIDTH * n / len(replies) for n in range(len(replies))])
    ticks = [words.label(replies[0]), words.label(replies[-1])]
    return _figure("chart", title, legend, [*marks, links], [*labels, "0"], ticks)


def _area(kind: str, shares: Sequence[float]) -> str:
    stairs = (
        f"V{HEIGHT * (1 - share):.1f}H{WIDTH * n / len(shares):.1f}"
        for n, share in enumerate(shares, 1)
    )
    return _path(kind, [f"M0 {HEIGHT}", *stairs, f"V{HEIGHT}z"])


def _rules(kind: str, places: Iterable[float]) -> str:
    return _path(f"rule {kind}", (f"M{x:.1f} 0V{HEIGHT}" for x in places))


def _path(kind: str, moves: Iterable[str]) -> str:
    return f'<path class="{kind}" d="{"".join(moves)}"/>'


def _links(replies: list[Step], lefts: list[float]) -> str:
    """Unseen columns that name a step and lead to it."""
    columns: dict[int, tuple[float, Step]] = {}
    for left, step in zip(lefts, replies, strict=True):
        columns.setdefault(int(left * MOST_LINKS / WIDTH), (left, step))
    rights = [left for left, _ in columns.values()][1:]
    return "".join(
        f'<a href="#step-{step.number}" tabindex="-1"><rect x="{left:.1f}" height="{HEIGHT}" '
        f'width="{max(0, right - left):.1f}"><title>{escape(words.label(step))}: '
        f"{step.usage.input:,} ({cached(step.usage)})</title></rect></a>"
        for (left, step), right in zip(columns.values(), [*rights, WIDTH], strict=True)
    )


def _figure(
    kind: str, title: str, legend: dict[str, str], marks: list[str], ys: list[str], xs: list[str]
) -> str:
    def spans(texts: list[str]) -> str:
        return "".join(f"<span>{escape(text)}</span>" for text in texts)

    keys = "".join(f'<span><i class="{k}"></i>{escape(name)}</span>' for k, name in legend.items())
    return (
        f'<figure class="{kind}"><figcaption><b>{escape(title)}</b>{keys}</figcaption>'
        f'<div class="y">{spans(ys)}</div><svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" '
        f'aria-label="{escape(title)}" preserveAspectRatio="none">{"".join(marks)}</svg>'
        f'<div class="x">{spans(xs)}</div></figure>'
    )
