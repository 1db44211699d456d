"""One headless turn in a benchmark's container, with the task on standard input.

finback's processes end with it, but a task may be to leave a server running for the verifier.
So this writes `trajectory.json` and `exit-code`, and then stays until the container ends.
"""

from __future__ import annotations

import asyncio
import signal
import sys
from argparse import Namespace
from pathlib import Path

from finback.app.session import Session
from finback.frontends.headless import limit_steps
from finback.frontends.start import exit_code, guarded, say, setup_from
from finback.frontends.trace import atif, steps
from finback.host.files import write_atomic


def main(logs: str, options: Namespace) -> int:
    return guarded(lambda options: asyncio.run(_linger(Path(logs), options)), options)


async def _linger(logs: Path, options: Namespace) -> int:
    session = Session(setup_from(options))
    signal.signal(signal.SIGINT, lambda number, frame: session.chat.cancel())
    limit_steps(session)
    result = await session.run(sys.stdin.buffer.read().decode(errors="replace"))
    say(f"{result.text}\n{result.error or ''}")
    write_atomic(logs / "trajectory.json", atif.dumps(steps.load(session.id, session.setup.folder)))
    # At a limit the work so far is still for the verifier to judge.
    code = exit_code(result.error) if result.error and result.stop == "error" else 0
    write_atomic(logs / "exit-code", str(code))
    return await asyncio.Future[int]()
