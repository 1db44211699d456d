"""Starts jobs, answers their reports and records their outcomes. All that they share is here."""

from __future__ import annotations

import asyncio
import math
from collections import deque
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from finback.core.language import tr
from finback.frontends.batch.job import Job, Outcome
from finback.frontends.batch.link import Order, Report
from finback.frontends.batch.results import Results, Row
from finback.frontends.batch.workers import Workers
from finback.frontends.start import say
from finback.llm import prices
from finback.llm.throttle import Throttle

FAULTS_IN_A_ROW = 3
SECONDS_TO_STOP = 10


class Schedule:
    def __init__(
        self, results: Results, budget: float | None, off_peak: bool, show: Callable[[Row], None]
    ) -> None:
        self.halted: tuple[int, str] | None = None
        """Why no more jobs start: the exit code and the sentence."""
        self.running: dict[int, None] = {}
        """The jobs that have reported, oldest first."""
        self._show = show
        self._results, self._budget, self._off_peak = results, budget or math.inf, off_peak
        self._gate, self._faults = Throttle(), 0
        self._started: set[int] = set()
        self._cancelled = asyncio.Event()
        self._announced: object = None

    async def run(self, jobs: Iterable[Job], workers: Workers, width: int) -> None:
        queue = deque(jobs)

        async def lane() -> None:
            while queue:
                async with self._gate.place():
                    if not (await self._may_start(queue) and queue):
                        return
                    await self._run_one(queue.popleft(), workers)

        lanes = asyncio.gather(*(lane() for _ in range(min(width, len(queue)))))
        patience = asyncio.create_task(self._give_up(lanes.cancel))
        try:
            await lanes
        except asyncio.CancelledError:
            if not patience.done():
                raise

    def cancel(self, code: int) -> None:
        self.halted = code, tr("Interrupted.")
        self._cancelled.set()

    async def _give_up(self, abandon: Callable[[], object]) -> None:
        """A job that no worker has taken cannot be told to stop."""
        await self._cancelled.wait()
        await asyncio.sleep(SECONDS_TO_STOP if self.running else 0)
        abandon()

    def hear(self, report: Report) -> Order:
        if report.usd:
            self._results.pay(report.usd)
        if report.concurrency is not None:
            self._gate.lower(report.concurrency, math.inf)
        if self._cancelled.is_set() or report.job not in self._started:
            return Order(cancel=True)
        self.running[report.job] = None
        if self._results.spent >= self._budget:
            return Order(out_of_money=True)
        return Order(wait=list(self.running).index(report.job) >= self._gate.limit)

    async def _may_start(self, queue: deque[Job]) -> bool:
        while queue and not self.halted and not self._budget_is_spent():
            if not (self._off_peak and prices.is_peak()):
                return True
            if self._announced != (moment := prices.next_off_peak()):
                self._announced = moment
                say(tr("Waiting for off-peak prices, at {time:%H:%M}.", time=moment.astimezone()))
            await asyncio.sleep(1)
        return False

    def _budget_is_spent(self) -> bool:
        if spent := self._results.spent >= self._budget:
            text = tr("Stopped at the budget of ${budget:g}.", budget=self._budget)
            self.halted = self.halted or (3, text)
        return spent

    async def _run_one(self, job: Job, workers: Workers) -> None:
        self._started.add(job.number)
        try:
            outcome = await workers(job)
        except Exception as error:  # the worker itself failed, which must not end the others
            text = f"{type(error).__name__}: {error}"
            outcome = Outcome(replace(job.row, error=text), fault="server")
        finally:
            self._started.discard(job.number)
            self.running.pop(job.number, None)
        row = outcome.row
        if outcome.fault:
            self._faults += 1
        elif row.finished:
            self._faults = 0
        if outcome.fault == "account" or self._faults >= FAULTS_IN_A_ROW:
            self.halted = self.halted or (outcome.exit_code, row.error)
        if row.stop == "max_budget" and not row.finished:
            self._budget_is_spent()
        if row.usage.requests or not (outcome.fault == "account" or row.status == "stopped"):
            self._results.add(row, outcome.files)
            self._show(row)
