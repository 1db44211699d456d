"""Starting shells. To hide the time that takes, a spare one starts while the model is thinking."""

from __future__ import annotations

import asyncio
import contextlib

from finback.core.effects import Grants
from finback.core.errors import ToolError
from finback.host.dialects import UNATTENDED, Dialect
from finback.host.jobs import Job
from finback.host.process import ProcessTree, child_environment
from finback.host.sandbox.box import Box
from finback.host.sandbox.layout import Layout

SPARE_DELAY = 0.01
"""The next shell starts this long after a command, once the request to the model is on its way."""


class Launcher:
    def __init__(self, box: Box, dialect: Dialect) -> None:
        self.box, self._dialect = box, dialect
        self._family = ProcessTree()
        """Marks all that these shells start, so that even a daemon ends with them."""
        self._spare: Job | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._last_grants = Grants()

    def take(self, layout: Layout) -> Job:
        """The spare if its sandbox is still the right one, or else a new shell."""
        spare = self._spare
        if spare and spare.layout == layout and spare.exit_code is None:
            self._spare = None
            return spare
        try:
            env = child_environment() | UNATTENDED | self.box.variables(layout)
            return Job(self.box, layout, self._dialect, env | self._family.variables)
        except OSError as error:
            raise ToolError(f"{self._dialect.name} could not be started: {error}") from None

    def start_spare(self, grants: Grants | None = None) -> None:
        """With no grants given, any spare will do."""
        if grants or not self._spare:
            with contextlib.suppress(ToolError):  # the next command will report it
                self._replace_spare(self.take(self.box.layout(grants or Grants())))

    def start_spare_soon(self, grants: Grants) -> None:
        """Guess the next line's grants: these if they came twice, else only those that last."""
        lasting = Grants(network=grants.network, frozen=grants.frozen)
        likely = grants if grants == self._last_grants else lasting
        self._last_grants = grants
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(SPARE_DELAY, self.start_spare, likely)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._replace_spare(None)
        self._family.kill()

    def _replace_spare(self, spare: Job | None) -> None:
        if self._spare:
            self._spare.process.send(b"")  # with no script, it exits
        self._spare = spare
