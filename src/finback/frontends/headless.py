"""`finback -p`: one turn, with the answer on stdout and all else on stderr."""

from __future__ import annotations

import asyncio
import json
from argparse import Namespace
from typing import TYPE_CHECKING

from msgspec.structs import replace

from finback.agent.hooks import TurnHooks
from finback.app.notes.facts import look_ahead
from finback.app.session import Session
from finback.core.errors import ConfigError, FinbackError, Stopped
from finback.core.language import tr
from finback.frontends.formats import Output, output_for
from finback.frontends.piped import read_piped
from finback.frontends.start import (
    cancel_on_signals,
    current_folder,
    exit_code,
    resumed,
    say,
    setup_from,
)
from finback.host.text import read_text

if TYPE_CHECKING:
    from finback.app.tasks.taskfiles import TaskFile

DEFAULT_MAX_STEPS = 500


def main(options: Namespace) -> int:
    return asyncio.run(_main(options))


async def _main(options: Namespace) -> int:
    output, signals = output_for(options), cancel_on_signals()
    try:
        error = await _answer(options, output)
    except FinbackError as refusal:
        error = refusal
    except asyncio.CancelledError:
        error = Stopped("cancelled", tr("Interrupted."))
    output.finish(error)
    if signals:
        return 128 + signals[0]
    return exit_code(error) if error else 0


async def _answer(options: Namespace, output: Output) -> FinbackError | None:
    if options.resume == "" and not options.latest:  # as from a script's unset variable
        raise ConfigError(
            tr("Give -r an id (see `finback history`), or use -c for the latest conversation.")
        )
    if resumed(options) is None:
        await look_ahead(current_folder())
    setup = setup_from(options)
    hooks = _typed_output(options.json_schema)
    session = Session(setup, resume=resumed(options), fork=options.fork_session)
    try:
        for warning in setup.warnings:
            say(warning)
        for path in setup.untrusted:
            say(tr("Not trusted, so skipped: {path} (add --trust to use it)", path=path))
        limit_steps(session)
        typed = " ".join(options.words).strip()
        piped = await _piped(not (typed or options.command), session.agent.limits.timeout)
        if not (typed or piped.strip() or options.command):
            raise ConfigError(tr("Give a prompt after -p, or pipe one in."))
        output.begin(session)
        if options.command or typed.startswith("/"):
            from finback.app.tasks.run import run_task

            if task := _task(session, options):
                return (await run_task(session, *task, hooks=hooks, attached=piped)).error
        prompt = f"{typed}\n\n<stdin>\n{piped}\n</stdin>" if typed and piped else typed or piped
        return (await session.run(prompt, hooks=hooks)).error
    finally:
        await session.close()


def limit_steps(session: Session) -> None:
    """With no one there to stop it, a turn must end by itself."""
    limits = session.agent.limits
    session.agent.limits = replace(limits, max_steps=limits.max_steps or DEFAULT_MAX_STEPS)


async def _piped(needed: bool, timeout: float | None) -> str:
    try:
        async with asyncio.timeout(timeout):
            return await read_piped(needed)
    except TimeoutError:
        raise Stopped("timeout", tr("The piped input did not end within the time limit.")) from None


def _task(session: Session, options: Namespace) -> tuple[TaskFile | str, list[str] | str] | None:
    """The task file that a command or a `/name` prompt asks for, and its arguments."""
    from finback.app.tasks.catalog import shipped
    from finback.app.tasks.run import task_in

    if options.command == "run":
        return options.words[0], options.words[1:]
    text = " ".join(options.words).strip()
    return (shipped(options.command), text) if options.command else task_in(session, text)


def _typed_output(schema: str | None) -> list[TurnHooks]:
    if schema is None:
        return []
    from finback.agent.output import TypedOutput

    try:
        parsed = json.loads(schema if schema.lstrip().startswith("{") else read_text(schema))
    except (ValueError, RecursionError) as error:
        raise ConfigError(tr("The JSON Schema is not valid: {cause}", cause=error)) from None
    return [TypedOutput.for_schema(parsed)]
