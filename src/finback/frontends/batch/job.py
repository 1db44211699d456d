"""One run of one task, in a copy of its folder. The same code runs here and on a cluster."""

from __future__ import annotations

import asyncio
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from finback.agent.result import Result
from finback.app.session import Session
from finback.app.setup import Setup
from finback.core.errors import (
    AuthenticationError,
    BadReply,
    BalanceError,
    ConfigError,
    ContentFiltered,
    ContextOverflow,
    FinbackError,
    ModelError,
    StorageError,
)
from finback.core.language import tr
from finback.core.threads import in_thread
from finback.frontends.batch.copy import session_in_copy
from finback.frontends.batch.link import Link, Send
from finback.frontends.batch.results import PRIVATE, Row, Status
from finback.frontends.batch.source import check_out
from finback.frontends.batch.tasks import Task
from finback.frontends.headless import limit_steps
from finback.frontends.start import exit_code, setup_from
from finback.frontends.trace import atif, page, steps
from finback.host.leases import Scratch
from finback.host.patches import Difference, patch

Fault = Literal["", "server", "account"]
"""Trouble that the next task would meet too: perhaps, or for certain."""


class Job(Struct, frozen=True):
    """All that is sent to a worker. It holds no key."""

    number: int
    task: Task
    row: Row
    """The result if nothing more comes of it."""
    options: Namespace
    skip: tuple[Path, ...]
    budget: float | None = None
    """The whole batch's."""


class Outcome(Struct, frozen=True):
    row: Row
    files: dict[str, bytes] = {}
    fault: Fault = ""
    exit_code: int = 1


def run(job: Job, send: Send) -> Outcome:
    """Blocks, in a thread of the job's own."""
    if sys.platform != "win32":  # a job holds about twenty files open, and macOS allows 256
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_240)), hard))
    try:
        here = setup_from(job.options)
        here.credentials  # noqa: B018 (raises if there are none)
    except FinbackError as error:
        return Outcome(replace(job.row, error=str(error)), {}, "account", exit_code(error))
    try:
        with closing(Scratch()) as scratch:
            link = Link(job.number, send, job.budget)
            return asyncio.run(_until_cancelled(job, here, link, scratch.path))
    except (FinbackError, OSError) as error:
        return Outcome(replace(job.row, error=str(error)))
    except asyncio.CancelledError:
        return Outcome(replace(job.row, status="stopped", stop="cancelled"))


async def _until_cancelled(job: Job, here: Setup, link: Link, scratch: Path) -> Outcome:
    work = asyncio.create_task(_run(job, here, link, scratch))
    watch = asyncio.create_task(link.until_cancelled())
    watch.add_done_callback(lambda _: link.chat.cancel() if link.chat else work.cancel())
    return await work


async def _run(job: Job, here: Setup, link: Link, scratch: Path) -> Outcome:
    line = job.task.line
    folder = Path(line.folder or scratch / "repo")
    if line.repo:
        await check_out(line.repo, line.ref or "HEAD", folder)
    setup = _setup(job, here, folder)
    check = line.check or (job.task.file and job.task.file.until) or setup.settings.until or ""
    async with session_in_copy(setup, check, scratch, job.skip) as (session, find_changes):
        result = await _turn(job.task, session, link)
        changes = find_changes()
    patches = await in_thread(lambda: _patches(changes, setup, session.chat.clean))
    trace = await in_thread(lambda: steps.load(session.id, folder, scratch))
    files = {
        **patches,
        "receipt.json": msgspec.json.encode({"version": 1, **msgspec.to_builtins(result.receipt)}),
        "trace.json": atif.dumps(trace).encode(),
        "trace.html": page.render(trace, here.currency).encode(),
    }
    fault, error, check = _fault(result), result.error, session.chat.clean(check.strip())
    status = _status(result, check, bool(fault), session.agent.receipts.check_passed)
    row = replace(
        job.row,
        status="stopped" if link.stopped and error else status,
        checked=bool(check),
        stop=result.stop,
        error=session.chat.clean(str(error or "")),
        answer=session.chat.clean(result.text),
        steps=result.steps,
        seconds=round(result.seconds, 3),
        usage=result.usage,
        warnings=tuple(map(session.chat.clean, _warnings(setup, changes, patches))),
    )
    return Outcome(row, files, fault, exit_code(error) if error else 0)


def _setup(job: Job, here: Setup, folder: Path) -> Setup:
    """Credentials are those of the place where finback runs, never of the task's folder."""
    line = job.task.line
    own = {name: getattr(line, name) for name in ("max_turns", "timeout", "max_budget_usd")}
    own |= {"until": line.check, "attempts": 1}
    return Setup(
        folder,
        here.overrides | {name: value for name, value in own.items() if value is not None},
        rules=[replace(here.rules[-1], base=folder)],
        mcp_configs=here.mcp_configs,
        trust=job.options.trust,
        credentials=here.credentials,
    )


async def _turn(task: Task, session: Session, link: Link) -> Result[Any]:
    limit_steps(session)
    if task.file:
        from finback.app.tasks.run import run_task

        return await run_task(session, task.file, task.line.arguments or "", hooks=[link])
    return await session.run(task.line.prompt or "", hooks=[link])


def _patches(
    changes: list[Difference], setup: Setup, mask: Callable[[str], str]
) -> dict[str, bytes]:
    """A masked patch would not apply, so files whose part holds a secret go in one of their own."""
    inner = setup.folder.relative_to(setup.project)  # git takes paths from the repository's top
    parts: dict[str, list[bytes]] = {"changes.patch": []}
    for difference in changes:
        part = patch([difference._replace(path=(inner / difference.path).as_posix())])
        texts = [part]
        if b"\nGIT binary patch\n" in part:  # it holds both versions whole, compressed
            texts += [item.data or b"" for item in (difference.before, difference.after) if item]
        text = b"\n".join(texts).decode(errors="replace")
        parts.setdefault("changes.patch" if mask(text) == text else PRIVATE, []).append(part)
    return {name: b"".join(found) for name, found in parts.items()}


def _warnings(setup: Setup, changes: list[Difference], patches: dict[str, bytes]) -> Iterator[str]:
    if PRIVATE in patches:
        yield tr("Changes that show a secret are in {name}; apply it as well.", name=PRIVATE)
    yield from dict.fromkeys(setup.warnings)
    for path in setup.untrusted:
        yield tr("Not trusted, so skipped: {path} (add --trust to use it)", path=path)
    if large := [difference.path for difference in changes if difference.too_large]:
        yield tr("Too large for the patch: {files}", files=", ".join(large))


def _fault(result: Result[Any]) -> Fault:
    error = result.error
    if result.stop == "timeout" and not result.usage.requests:  # no reply ever came
        return "server"
    if isinstance(error, AuthenticationError | BalanceError):
        return "account"
    of_the_task = isinstance(error, BadReply | ContentFiltered | ContextOverflow)
    if isinstance(error, ModelError | ConfigError | StorageError) and not of_the_task:
        return "server"
    return ""


def _status(result: Result[Any], check: str, fault: bool, passed: bool) -> Status:
    if fault:
        return "error"
    if not check:
        return "failed" if result.error else "unchecked"
    return "passed" if passed and not result.error else "failed"
