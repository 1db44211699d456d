"""Show the prompt, load the engine behind it, and give the terminal back on every way out."""

from __future__ import annotations

import asyncio
import signal
import sys
from argparse import Namespace
from contextlib import suppress
from importlib import import_module
from typing import Any

from finback.core.threads import in_thread
from finback.frontends.terminal.keys import bindings
from finback.frontends.terminal.screen import Screen


def launch(options: Namespace) -> int:
    return asyncio.run(_run(options))


async def _run(options: Namespace) -> int:
    screen, loop = Screen(), asyncio.get_running_loop()
    screen.app.key_bindings = bindings(screen)
    screen.app.output.write_raw("\r")  # over the echo of keys that were typed while Python started
    screen.app.output.erase_end_of_line()
    screen.print_title()
    screen.flush()
    work = asyncio.create_task(_work(screen, options))
    received: list[int] = []

    def stop(number: int) -> None:
        received.append(number)
        screen.leave()

    def report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        screen.fail(context.get("exception") or RuntimeError(context["message"]))

    loop.set_exception_handler(report)
    if sys.platform != "win32":
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            loop.add_signal_handler(number, stop, number)
        loop.add_signal_handler(signal.SIGTSTP, screen.suspend)
    work.add_done_callback(lambda _: screen.leave())
    try:
        with suppress(EOFError, OSError):  # the window was closed
            await screen.app.run_async(set_exception_handler=False)
    finally:
        work.cancel()
        await asyncio.wait([work])
        with suppress(OSError):
            screen.flush()
    if not work.cancelled():
        work.result()
    return 128 + received[0] if received else 0


async def _work(screen: Screen, options: Namespace) -> None:
    await screen.drawn.wait()
    if words := " ".join(options.words).strip():
        screen.draft.send(words)
    controller = await in_thread(lambda: import_module(f"{__package__}.controller"))
    await controller.run(screen, options)
