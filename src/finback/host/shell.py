"""The conversation's shell: its folder, its variables and its jobs.

Each line runs in a fresh shell, in a sandbox made for its grants. To hide the time that takes, a
spare shell is started while the model is thinking.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import replace

from finback.core.effects import Grants
from finback.core.errors import ToolError
from finback.core.language import tr
from finback.core.secrets import Secrets
from finback.core.threads import in_thread
from finback.host.grants import add_grants, covers
from finback.host.sandbox import Sandbox
from finback.host.shell_state import Definitions, State
from finback.host.workspace import Workspace

if TYPE_CHECKING:
    from finback.host.dialects import Bash, PowerShell
    from finback.host.jobs import Job
    from finback.host.process import ProcessTree
    from finback.host.sandbox.layout import Layout

Kind = Literal["bash", "pwsh"]
OnOutput = Callable[[str], object]
DEFAULT_KIND: Kind = "pwsh" if sys.platform == "win32" else "bash"
USUAL = Grants()
SPARE_DELAY = 0.01
"""The next shell starts this long after a command, once the request to the model is on its way."""
FIRST_OUTPUT_SECONDS = 0.5
"""How long a background command is watched, so that a failure to start is seen at once."""
ASK_FOR_NETWORK = "# needs network"
"""A line that ends with this comment asks for the network grant before it runs."""


class Result(Struct, frozen=True):
    text: str
    """Masked output, then any notes in square brackets."""
    exit_code: int | None
    """None while the command is still running."""
    job: Job | None = None
    """Set if the command, or something that it started, is still running."""
    shown: str = ""
    """The same for the user: the output, then how it ended, in the user's language."""


class Shell:
    def __init__(self, workspace: Workspace, sandbox: Sandbox, kind: Kind = DEFAULT_KIND) -> None:
        self.workspace, self.sandbox, self.kind = workspace, sandbox, kind
        self.cwd = workspace.root
        self.jobs: dict[int, Job] = {}
        self.needs: dict[str, Grants] = {}
        """For each line that the sandbox got in the way of, the grants that it lacked."""
        self._definitions = Definitions()
        self._told_of_ports = False
        self._spare: Job | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._waits: set[asyncio.Event] = set()
        self._last_grants = USUAL
        self._ready = False

    async def warm_up(self) -> None:
        """Do everything slow ahead of the first command."""
        await self._prepare()
        if not self._spare:
            self._start_spare(USUAL)

    async def run(
        self,
        line: str,
        *,
        timeout: float | None = None,
        grants: Grants = USUAL,
        secrets: Secrets | None = None,
        on_output: OnOutput | None = None,
        background: bool = False,
    ) -> Result:
        """Run a line. At its timeout it becomes a job; cancelling ends all that it started."""
        if re.search("[\0\ud800-\udfff]", line):
            raise ToolError("A command cannot contain NUL or half of a surrogate pair.")
        secrets = secrets or Secrets()
        await self._prepare()
        layout = self.sandbox.layout(grants, line)
        privileged = grants.git or grants.credentials or grants.unsandboxed
        cwd = self.sandbox.inside(self.cwd, layout)
        before = self._definitions.restore(cwd, privileged=privileged)
        if (needs := self.needs.get(line)) and not covers(grants, needs):
            del self.needs[line]  # it is tried without them, and will show if it still lacks any
        saved = self.sandbox.temp / f".state-{os.urandom(8).hex()}"
        root = self.sandbox.inside(self.workspace.root, layout)
        async with self.sandbox.guarding(layout) as repairs:
            job = self._take_shell(layout)
            try:
                job.begin(line, self._dialect.script(line, before, root, saved))
                with self._waiting() as leave:
                    seconds = FIRST_OUTPUT_SECONDS if background else timeout
                    await job.follow(seconds, secrets, on_output, leave)
            except BaseException:
                job.process.kill()
                raise
        if not background:
            self._keep_state(saved, job, before, trusted=grants.unsandboxed)
        self._start_spare_soon(grants)
        if job.running:
            job.id = len(self.jobs) + 1
            self.jobs[job.id] = job
        return await self._report(job, secrets, repairs)

    async def check(
        self,
        job: Job,
        *,
        wait: float = 0,
        secrets: Secrets | None = None,
        on_output: OnOutput | None = None,
    ) -> Result:
        """A job's new output and its state, after waiting up to `wait` seconds for it to end."""
        secrets = secrets or Secrets()
        async with self.sandbox.guarding(job.layout) as repairs:
            with self._waiting() as leave:
                await job.follow(wait, secrets, on_output, leave)
        return await self._report(job, secrets, repairs)

    def lacks(self, line: str) -> Grants | None:
        """What the user must be asked for before `line` can work."""
        if line.rstrip().endswith(ASK_FOR_NETWORK):
            return replace(self.needs.get(line, USUAL), network=True)
        return self.needs.get(line)

    def send_to_background(self) -> bool:
        """Stop waiting for the commands now running, which become jobs. False if there are none."""
        for leave in self._waits:
            leave.set()
        return bool(self._waits)

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._drop_spare()
        await asyncio.gather(*(job.stop() for job in self.jobs.values() if job.running))
        if self._ready:
            self._ready = False
            self._family.kill()
            self.sandbox.release(self)

    async def _prepare(self) -> None:
        def load() -> None:
            import finback.host.jobs  # noqa: F401

            self.sandbox.acquire(self)
            _ = self._argv, self._family

        if not self._ready:
            try:
                await in_thread(load)
            except OSError as error:
                raise ToolError(f"The shell could not be set up: {error}") from None
            self._ready = True

    @functools.cached_property
    def _dialect(self) -> Bash | PowerShell:
        from finback.host.dialects import Bash, PowerShell

        return Bash() if self.kind == "bash" else PowerShell()

    @functools.cached_property
    def _argv(self) -> list[str]:
        return self._dialect.argv()

    @functools.cached_property
    def _family(self) -> ProcessTree:
        """Marks all that this shell starts, so that even a daemon ends with it."""
        from finback.host.process import ProcessTree

        return ProcessTree()

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[asyncio.Event]:
        self._waits.add(leave := asyncio.Event())
        try:
            yield leave
        finally:
            self._waits.remove(leave)

    def _start_shell(self, layout: Layout) -> Job:
        from finback.host.dialects import UNATTENDED
        from finback.host.jobs import Job
        from finback.host.process import child_environment

        try:
            env = child_environment() | UNATTENDED | self.sandbox.variables(layout)
            return Job(self.sandbox, layout, self._argv, env | self._family.variables)
        except OSError as error:
            raise ToolError(f"{self.kind} could not be started: {error}") from None

    def _take_shell(self, layout: Layout) -> Job:
        """The shell that was started ahead of time, if its sandbox is still the right one."""
        spare = self._spare
        if spare and spare.layout == layout and spare.exit_code is None:
            self._spare = None
            return spare
        return self._start_shell(layout)

    def _start_spare_soon(self, grants: Grants) -> None:
        """Guess the next line's grants: these if they came twice, else only those that last."""
        lasting = Grants(network=grants.network, frozen=grants.frozen)
        likely = grants if grants == self._last_grants else lasting
        self._last_grants = grants
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(SPARE_DELAY, self._start_spare, likely)

    def _start_spare(self, grants: Grants) -> None:
        if self._ready:
            with contextlib.suppress(ToolError):  # the next command will report it
                spare = self._take_shell(self.sandbox.layout(grants))
                self._drop_spare()
                self._spare = spare

    def _drop_spare(self) -> None:
        if self._spare:
            self._spare.process.send(b"")  # with no script, it exits
            self._spare = None

    def _keep_state(self, saved: Path, job: Job, before: State, *, trusted: bool) -> None:
        from finback.host.dialects import read_state

        try:
            data = saved.read_bytes() if saved.is_file() else b""
            saved.unlink()
        except OSError:
            return
        if after := read_state(data, self._dialect):
            before = replace(before, variables={**job.env, **before.variables})
            self._definitions.keep(before, after, trusted=trusted)
            if after.cwd != before.cwd:
                self.cwd = self.sandbox.outside(after.cwd, job.layout)

    async def _report(self, job: Job, secrets: Secrets, repairs: list[str]) -> Result:
        running, code = job.running, job.exit_code
        output = await job.read(secrets)
        notes, shown = list(repairs), []
        if code is None:
            notes.append(f"Running as job {job.id}, {time.monotonic() - job.started:.0f} s so far")
        elif code or (job.id and not running):
            notes.append(f"Exit code {code}")
            shown.append(tr("Exit code {code}", code=code))
        if code is not None and running:
            notes.append(f"What it started in the background is running as job {job.id}")
        if running:
            shown.append(tr("Running as job {number}", number=job.id))
        if refusal := self.sandbox.explain(job.line, output, code, job.layout, self.cwd):
            notes.append(refusal.note)
            if refusal.needs:
                self.needs[job.line] = add_grants([self.needs.get(job.line, USUAL), refusal.needs])
        notes += self._about_ports()
        return Result(_noted(output, notes), code, job if running else None, _noted(output, shown))

    def _about_ports(self) -> list[str]:
        """Once, when a job first listens where the user's browser cannot reach it."""
        if self._told_of_ports or not any(job.running for job in self.jobs.values()):
            return []
        if not (ports := self.sandbox.private_ports()):
            return []
        self._told_of_ports = True
        return [
            f"Only commands can reach port {min(ports)}. For the user's browser, restart the "
            f"server with a line that ends in: {ASK_FOR_NETWORK}"
        ]


def _noted(output: str, notes: list[str]) -> str:
    lines = [output.removesuffix("\n"), *(f"[{note}]" for note in notes)]
    return "\n".join(filter(None, lines)) if notes else output
