"""The conversation's shell: its folder, its variables and its jobs.

Each line runs in a fresh shell, in a sandbox made for its grants.
"""

from __future__ import annotations

import asyncio
import os
import re
import sys
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import replace

from finback.core.effects import Grants
from finback.core.errors import ToolError
from finback.core.language import tr
from finback.core.secrets import Secrets
from finback.core.threads import in_thread
from finback.host.grants import add_grants, covers, reaches_credentials
from finback.host.sandbox import Sandbox
from finback.host.shell_state import Definitions, State, writable_last
from finback.host.workspace import Workspace

if TYPE_CHECKING:
    from finback.host.jobs import Job
    from finback.host.launcher import Launcher
    from finback.host.sandbox.box import Box
    from finback.host.sandbox.layout import Layout

Kind = Literal["bash", "pwsh"]
OnOutput = Callable[[str], object]
DEFAULT_KIND: Kind = "pwsh" if sys.platform == "win32" else "bash"
USUAL = Grants()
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
        self._launcher: Launcher | None = None
        self._awaited: list[Job] = []
        self._told_of_ports = False

    async def warm_up(self) -> None:
        """Do everything slow ahead of the first command."""
        (await self._open()).start_spare()

    async def run(
        self,
        line: str,
        *,
        timeout: float | None = None,
        grants: Grants = USUAL,
        secrets: Secrets | None = None,
        on_output: OnOutput | None = None,
        background: bool = False,
        variables: Mapping[str, str] | None = None,
    ) -> Result:
        """Run a line. At its timeout it becomes a job; cancelling ends all that it started."""
        if re.search("[\0\ud800-\udfff]", line):
            raise ToolError("A command cannot contain NUL or half of a surrogate pair.")
        if not covers(grants, self.needs.get(line, USUAL)):
            del self.needs[line]  # it is tried without them, and will show if it still lacks any
        launcher, secrets = await self._open(), secrets or Secrets()
        layout = launcher.box.layout(grants, line)
        before = self._state_for(grants, layout)
        before.variables |= variables or {}
        async with launcher.box.guarding(layout) as repairs:
            job = launcher.take(layout)
            try:
                job.begin(line, before, layout.inside(self.workspace.root))
                seconds = FIRST_OUTPUT_SECONDS if background else timeout
                await self._follow(job, seconds, secrets, on_output)
            except BaseException:
                job.process.kill()
                raise
        if not background:
            self._keep_state(job, before, trusted=grants.unsandboxed)
        if self._launcher:  # unless the shell was closed meanwhile
            self._launcher.start_spare_soon(grants)
        if job.running:
            job.id = len(self.jobs) + 1
            self.jobs[job.id] = job
        return await self._report(launcher.box, job, secrets, repairs)

    async def check(
        self,
        job: Job,
        *,
        wait: float = 0,
        secrets: Secrets | None = None,
        on_output: OnOutput | None = None,
    ) -> Result:
        """A job's new output and its state, after waiting up to `wait` seconds for it to end."""
        box, secrets = (await self._open()).box, secrets or Secrets()
        async with box.guarding(job.layout) as repairs:
            await self._follow(job, wait, secrets, on_output)
        return await self._report(box, job, secrets, repairs)

    def lacks(self, line: str) -> Grants | None:
        """What the user must be asked for before `line` can work."""
        needs = self.needs.get(line, USUAL)
        if line.rstrip().endswith(ASK_FOR_NETWORK):
            return replace(needs, network=True)
        return None if needs == USUAL else needs

    def send_to_background(self) -> bool:
        """Stop waiting for the commands now running, which become jobs. False if there are none."""
        for job in self._awaited:
            job.deadline = 0
        return bool(self._awaited)

    async def close(self) -> None:
        await asyncio.gather(*(job.stop() for job in self.jobs.values() if job.running))
        if self._launcher:
            self._launcher.close()
            self._launcher = None
            self.sandbox.release(self)

    async def _open(self) -> Launcher:
        """What runs commands is imported only now, in a thread, since start-up does not need it."""

        def load() -> Launcher:
            from finback.host.dialects import Bash, PowerShell
            from finback.host.launcher import Launcher

            search = writable_last(os.get_exec_path(), self.workspace.can_write)
            dialect = Bash(search) if self.kind == "bash" else PowerShell(search)
            return Launcher(self.sandbox.acquire(self), dialect)

        if not self._launcher:
            try:
                loaded = await in_thread(load)
            except OSError as error:
                raise ToolError(f"The shell could not be set up: {error}") from None
            self._launcher = self._launcher or loaded  # lines that run together share one
        return self._launcher

    def _state_for(self, grants: Grants, layout: Layout) -> State:
        """In a line that is trusted with more, no ordinary line decides which programs run."""
        privileged = grants.git or grants.credentials or grants.unsandboxed
        state = self._definitions.restore(layout.inside(self.cwd), privileged=privileged)
        if reaches_credentials(grants):  # the user's own PATH may begin with the project's .venv
            folders = (state.variables.get("PATH") or os.environ.get("PATH", "")).split(os.pathsep)
            ordered = writable_last(folders, lambda f: layout.can_write(str(layout.outside(f))))
            state.variables["PATH"] = os.pathsep.join(ordered)
        return state

    def _keep_state(self, job: Job, before: State, *, trusted: bool) -> None:
        if after := job.state_left():
            before = replace(before, variables={**job.env, **before.variables})
            self._definitions.keep(before, after, trusted=trusted)
            if after.cwd != before.cwd:
                self.cwd = job.layout.outside(after.cwd)

    async def _follow(
        self, job: Job, seconds: float | None, secrets: Secrets, on_output: OnOutput | None
    ) -> None:
        self._awaited.append(job)
        try:
            await job.follow(seconds, secrets, on_output)
        finally:
            self._awaited.remove(job)

    async def _report(self, box: Box, job: Job, secrets: Secrets, repairs: list[str]) -> Result:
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
        if refusal := box.explain(job.line, output, code, job.layout, self.cwd):
            notes.append(refusal.note)
            if refusal.needs:
                self.needs[job.line] = add_grants([self.needs.get(job.line, USUAL), refusal.needs])
        notes += self._about_ports(box)
        return Result(_noted(output, notes), code, job if running else None, _noted(output, shown))

    def _about_ports(self, box: Box) -> list[str]:
        """Once, when a job first listens where the user's browser cannot reach it."""
        if self._told_of_ports or not any(job.running for job in self.jobs.values()):
            return []
        if not (ports := box.private_ports()):
            return []
        self._told_of_ports = True
        return [
            f"Only commands can reach port {min(ports)}. For the user's browser, restart the "
            f"server with a line that ends in: {ASK_FOR_NETWORK}"
        ]


def _noted(output: str, notes: list[str]) -> str:
    lines = [output.removesuffix("\n"), *(f"[{note}]" for note in notes)]
    return "\n".join(filter(None, lines)) if notes else output
