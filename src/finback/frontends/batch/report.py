"""What a batch says: a line for each run, and the totals."""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence

from finback.app.figures import cost, duration, money, steps
from finback.core.language import tr
from finback.frontends.batch.results import Row
from finback.frontends.start import say

Z = 1.96


def label(status: str) -> str:
    return {
        "passed": tr("passed"),
        "failed": tr("failed"),
        "unchecked": tr("unchecked"),
        "error": tr("error"),
        "stopped": tr("stopped"),
    }[status]


class Progress:
    """A line as each run ends, and each warning once."""

    def __init__(self, total: int, repeated: bool) -> None:
        self._done, self._total, self._repeated = 0, total, repeated
        self._warned: set[str] = set()

    def show(self, row: Row) -> None:
        self._done += 1
        for warning in sorted(set(row.warnings) - self._warned):
            say(f"{row.id}: {warning}")
        self._warned.update(row.warnings)
        name = f"{row.id} #{row.repeat}" if self._repeated else row.id
        figures = f"{steps(row.steps)}, {duration(row.seconds)}, {cost(row.usage, 'usd')}"
        line = f"[{self._done}/{self._total}] {label(row.status)} {name} ({figures}) {row.error}"
        say(" ".join(line.split()))

    def status(self, running: int, spent: float) -> str:
        return tr(
            "{done} of {total} done, {running} running, {cost} spent",
            done=self._done,
            total=self._total,
            running=running,
            cost=money(spent, "usd"),
        )


def _runs(count: int) -> str:
    return tr("1 run") if count == 1 else tr("{count:,} runs", count=count)


def _tasks(count: int) -> str:
    return tr("1 task") if count == 1 else tr("{count:,} tasks", count=count)


def summary(rows: Sequence[Row], total: int, spent: float, repeated: bool) -> list[str]:
    counts = Counter(row.status for row in rows)
    parts = [f"{count} {label(status)}" for status, count in counts.most_common()]
    if left := total - len(rows):
        parts.append(tr("{count} not started", count=left))
    runs, paid = _runs(total), money(spent, "usd")
    head = tr("{runs}: {parts}. Spent {cost}.", runs=runs, parts=", ".join(parts), cost=paid)
    judged = [row for row in rows if row.finished and row.checked]
    return [head, *_evaluation(judged)] if repeated and judged else [head]


def _evaluation(rows: Sequence[Row]) -> list[str]:
    by_task = defaultdict(list)
    for row in rows:
        by_task[row.id].append(row.status == "passed")
    rate, low, high = pass_rate(list(by_task.values()))
    lines = [
        tr(
            "Pass rate {rate:.1%} (95% interval {low:.1%} to {high:.1%}), from {runs} of {tasks}.",
            rate=rate,
            low=low,
            high=high,
            runs=_runs(len(rows)),
            tasks=_tasks(len(by_task)),
        )
    ]
    if passes := sum(map(sum, by_task.values())):
        mean = sum(row.steps for row in rows) / passes
        paid = money(sum(row.usage.usd for row in rows) / passes, "usd")
        lines.append(
            tr("Per pass, failures included: {steps:.1f} steps, {cost}.", steps=mean, cost=paid)
        )
    return lines


def pass_rate(tasks: Sequence[Sequence[bool]]) -> tuple[float, float, float]:
    """The mean of the tasks' own rates, and its Wilson interval.

    Repeats of a task tend to end alike, so the sample counts as somewhere between the number of
    tasks and the number of runs, by how much the tasks' rates differ.
    """
    rates = [statistics.fmean(runs) for runs in tasks]
    rate, size = statistics.fmean(rates), float(sum(map(len, tasks)))
    if len(tasks) > 1 and rate in (0, 1):
        size = len(tasks)
    elif len(tasks) > 1 and (variance := statistics.variance(rates) / len(tasks)):
        size = min(size, max(len(tasks), rate * (1 - rate) / variance))
    middle = rate + Z**2 / (2 * size)
    spread = Z * math.sqrt(rate * (1 - rate) / size + Z**2 / (4 * size**2))
    scale = 1 + Z**2 / size
    return rate, max(0, (middle - spread) / scale), min(1, (middle + spread) / scale)
