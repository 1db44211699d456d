"""`finback batch`: many tasks, each in its own copy, here or on a Dask cluster."""

from __future__ import annotations

import asyncio
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path

from finback.core.errors import ConfigError
from finback.core.language import tr
from finback.core.printable import printable
from finback.frontends.batch import report, workers
from finback.frontends.batch.job import Job
from finback.frontends.batch.results import Results, Row, folder_for
from finback.frontends.batch.schedule import Schedule
from finback.frontends.batch.tasks import Task, read_tasks
from finback.frontends.start import say, setup_from

MAX_RUNS = 1_000_000


def main(options: Namespace) -> int:
    setup_from(options)  # bad flags are refused once, not by every task
    path = Path(os.path.expanduser(options.file))
    tasks, faults = read_tasks(path, options.until)
    for fault in faults:
        say(fault)
    if not tasks:
        raise ConfigError(tr("{path} holds no task that can be run.", path=path))
    if min(options.jobs, options.repeat) < 1 or len(tasks) * options.repeat > MAX_RUNS:
        raise ConfigError(
            tr("--jobs and --repeat start at 1, and a batch has at most {n:,} runs.", n=MAX_RUNS)
        )
    out = Path(os.path.expanduser(options.out or path.with_name(f"{path.stem}-results")))
    with closing(Results(out.resolve())) as results:
        jobs = _jobs(tasks, options, results)
        schedule = asyncio.run(_run(_left(jobs, results), options, results))
    rows = [row for job in jobs if (row := results.rows.get((job.row.id, job.row.repeat)))]
    lines = report.summary(rows, len(jobs), results.spent, options.repeat > 1)
    if faults:
        lines.append(tr("Broken lines that were skipped: {count}", count=len(faults)))
    print(printable("\n".join([*lines, tr("Results: {path}", path=out / results.path.name)])))
    if schedule.halted:
        say(f"finback: {schedule.halted[1]}")
    if sum(row.finished for row in rows) < len(jobs):
        say(tr("Run the same command again to do the rest."))
        return schedule.halted[0] if schedule.halted else 1
    if faults:
        return 2
    return 4 if any(row.status == "failed" for row in rows) else 0


def _jobs(tasks: list[Task], options: Namespace, results: Results) -> list[Job]:
    """Every task runs once before any runs twice, so that a batch cut short is still even."""
    model = {n: getattr(options, n) for n in ("model", "effort", "protocol") if getattr(options, n)}
    if any(row.finished and row.model_options != model for row in results.rows.values()):
        raise ConfigError(
            tr(
                "{path} holds results of another --model, --effort or --protocol; "
                "choose another --out.",
                path=results.folder,
            )
        )
    shared = Namespace(**vars(options) | {"max_budget_usd": None})
    shared.add_dirs = [os.path.abspath(os.path.expanduser(d)) for d in options.add_dirs or ()]
    shared.mcp_config = [os.path.abspath(c) if os.path.isfile(c) else c for c in options.mcp_config]
    jobs: list[Job] = []
    for repeat in range(1, options.repeat + 1):
        for task in tasks:
            row = Row(
                id=task.id,
                repeat=repeat,
                status="error",
                files=folder_for(task.id, repeat),
                fingerprint=task.fingerprint,
                model_options=model,
            )
            jobs.append(
                Job(len(jobs), task, row, shared, results.own_paths, options.max_budget_usd)
            )
    return jobs


def _left(jobs: list[Job], results: Results) -> list[Job]:
    """Drops the results that are to be replaced. Those of tasks no longer in the file stay."""
    current = {job.row.id: job.row.fingerprint for job in jobs}
    rows = results.rows.values()
    edited = {r.id for r in rows if current.get(r.id, r.fingerprint) != r.fingerprint}
    if edited:
        say(tr("Edited, and so run again: {ids}", ids=", ".join(sorted(edited))))
    results.keep(lambda row: row.finished and row.id not in edited)
    left = [job for job in jobs if (job.row.id, job.row.repeat) not in results.rows]
    if done := len(jobs) - len(left):
        say(tr("Already finished: {done} of {total}", done=done, total=len(jobs)))
    return left


async def _run(jobs: list[Job], options: Namespace, results: Results) -> Schedule:
    progress = report.Progress(len(jobs), options.repeat > 1)
    schedule = Schedule(results, options.max_budget_usd, options.off_peak, progress.show)
    loop = asyncio.get_running_loop()

    def interrupt(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # the same signal again ends us at once
        loop.call_soon_threadsafe(schedule.cancel, 128 + number)

    hear, address = schedule.hear, options.cluster
    async with workers.cluster(hear, address) if address else workers.local(hear) as run:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, interrupt)
        with _live(lambda: progress.status(len(schedule.running), results.spent)):
            await schedule.run(jobs, run, options.jobs)
    return schedule


def _live(status: Callable[[], str]) -> AbstractContextManager[object]:
    """In a terminal, a line that stays up to date below the others."""
    if not sys.stderr.isatty():
        return nullcontext()
    from rich.console import Console
    from rich.live import Live

    console = Console(stderr=True, highlight=False)
    return Live(console=console, get_renderable=status, transient=True, redirect_stdout=False)
