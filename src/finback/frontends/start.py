"""What every front end does first and last: options become a setup, and failures exit codes."""

from __future__ import annotations

import asyncio
import gc
import signal
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from finback.app.settings import Settings
from finback.app.setup import Setup
from finback.core.errors import AuthenticationError, ConfigError, FinbackError
from finback.core.events import Stop
from finback.core.language import tr
from finback.core.printable import printable
from finback.policy.rules import RuleSource, split_rules

EXIT_CODES: dict[Stop, int] = {
    "done": 0,
    "error": 1,
    "invalid_output": 1,
    "repeating": 1,
    "max_steps": 3,
    "timeout": 3,
    "max_budget": 3,
    "max_tokens": 3,
    "check_failed": 4,
    "cancelled": 130,
}


def guarded(main: Callable[[Namespace], int], options: Namespace) -> int:
    gc.freeze()  # what the imports made lives as long as we do, so it need never be scanned
    gc.enable()
    try:
        return main(options)
    except FinbackError as error:
        say(f"finback: {error}")
        return exit_code(error)
    except UnicodeEncodeError as error:
        if error.encoding.startswith("utf"):
            raise
        say(tr("finback: this locale cannot spell {name!a}; use a UTF-8 one.", name=error.object))
        return 2
    except BrokenPipeError:
        raise
    except OSError as error:
        where = f": {error.filename}" if error.filename else ""
        say(f"finback: {error.strerror or error}{where}")
        return 1


def exit_code(error: FinbackError) -> int:
    return 2 if isinstance(error, ConfigError | AuthenticationError) else EXIT_CODES[error.stop]


def say(text: str) -> None:
    """To stderr, so that stdout holds the answer alone."""
    print(printable(text), file=sys.stderr, flush=True)


def overrides_from(options: Namespace) -> dict[str, Any]:
    """The settings that flags gave."""
    given = {name: getattr(options, name, None) for name in Settings.__struct_fields__}
    if given["tools"] is not None:
        given["tools"] = None if given["tools"] == "default" else split_rules(given["tools"])
    return {name: value for name, value in given.items() if value is not None}


def current_folder() -> Path:
    try:
        return Path.cwd().resolve()
    except FileNotFoundError:
        raise ConfigError(tr("The current folder no longer exists.")) from None


def setup_from(options: Namespace, folder: Path | None = None) -> Setup:
    folder = folder or current_folder()
    allow, deny = (
        tuple(rule for text in getattr(options, name, ()) for rule in split_rules(text))
        for name in ("allowed_tools", "disallowed_tools")
    )
    return Setup(
        folder,
        overrides_from(options),
        rules=[RuleSource(tr("the options"), folder, allow=allow, deny=deny)],
        mcp_configs=getattr(options, "mcp_config", ()),
        trust=getattr(options, "trust", False),
    )


def resumed(options: Namespace) -> str | None:
    """The `resume` argument of a `Session`."""
    resume: str | None = options.resume
    if options.latest and not resume:
        resume = ""
    if options.fork_session and resume is None:
        raise ConfigError(tr("--fork-session needs -c or -r."))
    return resume


def cancel_on_signals() -> list[int]:
    """Cancel the current task at the first signal, so it ends its processes and saves its work."""
    task, loop, received = asyncio.current_task(), asyncio.get_running_loop(), list[int]()

    def handle(number: int, frame: object) -> None:
        received.append(number)
        signal.signal(number, signal.SIG_DFL)  # the same signal again ends us at once
        if task and len(received) == 1:
            loop.call_soon_threadsafe(task.cancel)

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handle)
    return received
