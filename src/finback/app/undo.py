"""Undo as the rest of the program sees it: hooks that record each turn, and its history.

The work is done by `host.snapshots` on one thread, which also imports it, after the first request.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import threading
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from finback.agent.hooks import TurnHooks
from finback.core.effects import Action
from finback.core.errors import ToolError
from finback.core.events import TurnEnded
from finback.core.messages import UserMessage, note
from finback.core.secrets import Secrets
from finback.host.snapshots.notes import take_note
from finback.host.workspace import Workspace

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

    from finback.agent.conversation import Conversation
    from finback.agent.tool import ToolOutput
    from finback.host.patches import Difference
    from finback.host.shell import Shell
    from finback.host.snapshots.diffs import FileDiff
    from finback.host.snapshots.history import History
    from finback.host.snapshots.plan import Direction, Plan
    from finback.host.snapshots.recorder import Recorder
    from finback.host.snapshots.store import Turn
    from finback.host.snapshots.tracker import Tracker

T = TypeVar("T")
_BEAT_SECONDS = 0.2


class Undo(TurnHooks):
    def __init__(self, workspace: Workspace, conversation_id: str) -> None:
        """With an empty `conversation_id`, the history is that of all conversations here."""
        self.workspace, self.conversation_id = workspace, conversation_id
        self.shells: list[Shell] = []
        """Those whose background jobs may change files between calls."""
        self._worker: ThreadPoolExecutor | None = None
        self._recorder: Recorder | None = None
        self._stop = threading.Event()
        self._turn = ("", "")
        self._snapshot: Future[None] | None = None
        self._latest: Future[Any] | None = None
        self._beat: asyncio.TimerHandle | None = None
        self._in_call = self._recorded = False
        self._promised = False
        """The policy was told that changes can be undone, and may have allowed a call for that."""

    # Recording

    async def before_turn(self, chat: Conversation, message: UserMessage) -> None:
        self.start_turn(chat.turn_id, chat.clean(message.text))
        if undone := self.take_note():
            chat.add(note("undo", undone))

    async def before_call(self, action: Action) -> None:
        # A subagent's calls are recorded one by one, so that its thinking time stays the user's.
        if not action.effects.read_only and action.tool != "subagent":
            await self.begin_call(() if action.effects.command else action.effects.writes)
            if self._promised and (problem := await self.problem()):
                raise ToolError(f"Not run. {problem} Try again, to ask the user.")

    async def after_call(self, action: Action, output: ToolOutput) -> ToolOutput:
        if not action.effects.read_only:
            await self.end_call()
        return output

    async def after_turn(self, chat: Conversation, ending: TurnEnded) -> TurnEnded:
        await self.end_turn()
        return ending

    @contextlib.asynccontextmanager
    async def recording(self) -> AsyncIterator[None]:
        """What changes inside this block is the turn's."""
        await self.begin_call(())
        try:
            yield
        finally:
            await self.end_call()

    def start_turn(self, turn_id: str, prompt: str) -> None:
        """What is recorded from now on is this turn's."""
        self._turn = (turn_id, " ".join(prompt[:200].split()))
        self._snapshot, self._recorded = None, False

    def warm_up(self) -> None:
        """Take this turn's snapshot in the background. Calling it again does nothing."""
        if not self._snapshot:
            turn = self._turn
            self._snapshot = self._submit(lambda recorder: recorder.warm_up(*turn))

    async def begin_call(self, writes: Sequence[Path]) -> None:
        """`writes` is all that the call writes, or empty if that is not known."""
        await self._warmed()
        self._in_call = self._recorded = True
        heartbeat = await self._ask(lambda recorder: recorder.begin([str(p) for p in writes]))
        self._stop_beating()
        if heartbeat:
            self._beat_later(heartbeat)

    async def end_call(self) -> None:
        if self._in_call:
            self._in_call = False
            try:
                await self._ask(lambda recorder: recorder.end())
            finally:
                self._stop_beating()

    async def end_turn(self) -> None:
        await self.end_call()
        if self._recorded:
            await self._ask(lambda recorder: recorder.catch_up())

    def jobs_are_running(self) -> bool:
        """Also asked on the thread, which is why it goes over copies of the lists."""
        return any(job.running for shell in [*self.shells] for job in [*shell.jobs.values()])

    def _beat_later(self, file: Path) -> None:
        def beat() -> None:
            with contextlib.suppress(OSError):
                os.utime(file)
            self._beat_later(file)

        self._beat = asyncio.get_running_loop().call_later(_BEAT_SECONDS, beat)

    def _stop_beating(self) -> None:
        if self._beat:
            self._beat.cancel()

    # For the policy, the sandbox and the receipt

    async def problem(self) -> str | None:
        """Why a change could not be undone, as a sentence. It waits for the turn's snapshot."""
        problem = (await self._warmed()).problem
        self._promised = problem is None
        return problem

    async def uncovered(self, path: Path) -> int:
        """How many files at or under a resolved path could not be brought back."""
        recorder = await self._warmed()
        if self._latest and self._latest.done() and recorder.has_copy(path):
            return 0  # the usual answer, which is not worth waking the idle thread for
        return await self._ask(lambda recorder: recorder.uncovered(path))

    def oversized(self) -> Iterable[Path]:
        """Files too large to copy, other than those that this conversation's calls made."""
        return self._tracker.oversized if self._tracker else ()

    def repositories(self) -> Iterable[Path]:
        """Each `.git` in the workspace, for the sandbox to protect."""
        return self._tracker.repositories if self._tracker else ()

    def change_count(self) -> int:
        """Rises whenever a call has changed something."""
        return self._tracker.changes if self._tracker else 0

    async def turn_changes(self) -> tuple[list[FileDiff], str | None]:
        """What this turn has changed, and why some of it was missed, if it was."""
        await self.end_turn()
        if not self._recorded:
            return [], None
        return await self._ask(lambda recorder: (recorder.turn_files(), recorder.missed))

    def take_note(self) -> str:
        """What the model has not yet been told about an undo or a redo, from any process."""
        return take_note(self.conversation_id)

    # History. A path is PATH or PATH:HUNK, and a turn is given by its number.

    async def turns(self) -> list[Turn]:
        """Those that changed files, newest first."""
        return await self._history(lambda history: history.turns())

    async def diff(
        self, secrets: Secrets, paths: Sequence[str] = (), turn: str = ""
    ) -> tuple[Turn | None, list[FileDiff]]:
        """The changes of the turn that `plan("undo")` would choose."""
        return await self._history(lambda history: history.diff(secrets, paths, turn))

    async def plan(self, direction: Direction, paths: Sequence[str] = (), turn: str = "") -> Plan:
        """What would be done. With nothing to do, its `turns` is empty."""
        return await self._history(lambda history: history.plan(direction, paths, turn))

    async def plan_rewind(self, turn_ids: Collection[str]) -> Plan:
        """Undo these turns, newest first: give the one to go back before, and all after it."""
        return await self._history(lambda history: history.plan_rewind(turn_ids))

    async def apply(self, plan: Plan) -> dict[str, str]:
        """Returns the paths that could not be written, each with the cause."""
        return await self._ask(lambda recorder: recorder.apply(plan))

    async def merge_in(self, differences: Sequence[Difference]) -> list[Difference]:
        """Make a copy's changes here, as this turn's. Returns those that could not be made."""
        async with self.recording():
            return await self._ask(lambda recorder: recorder.merge_in(differences))

    # The thread

    def close(self) -> None:
        """Gives up a snapshot that is still being taken."""
        self._stop_beating()
        if self._worker:
            self._stop.set()
            self._submit(lambda recorder: recorder.close())
            self._worker.shutdown()
            self._worker = self._recorder = self._snapshot = None
            self._stop.clear()

    @property
    def _tracker(self) -> Tracker | None:
        return self._recorder.tracker if self._recorder else None

    async def _warmed(self) -> Recorder:
        self.warm_up()
        assert self._snapshot
        if not self._snapshot.done():
            await asyncio.shield(asyncio.wrap_future(self._snapshot))
        self._snapshot.result()
        assert self._recorder
        return self._recorder

    async def _history(self, work: Callable[[History], T]) -> T:
        return await self._ask(lambda recorder: recorder.with_history(work))

    async def _ask(self, work: Callable[[Recorder], T]) -> T:
        return await asyncio.shield(asyncio.wrap_future(self._submit(work)))

    def _submit(self, work: Callable[[Recorder], T]) -> Future[T]:
        from concurrent.futures import ThreadPoolExecutor

        def run() -> T:
            if self._recorder is None:
                from finback.host.snapshots.recorder import Recorder

                self._recorder = Recorder(
                    self.workspace, self.conversation_id, self.jobs_are_running, self._stop
                )
            return work(self._recorder)

        self._worker = self._worker or ThreadPoolExecutor(1, "undo")
        future = self._worker.submit(run)
        self._latest = future
        return future
