"""What a conversation has cost, and why the cache missed when it did."""

from __future__ import annotations

import time

from finback.app.session import Session
from finback.core import events as ev
from finback.core.language import tr
from finback.core.messages import Usage

BILLED = (ev.Replied, ev.Retrying, ev.CallFinished, ev.Rewritten)
LARGE_MISS = 2000
LONG_PAUSE = 3600


class Bill:
    def __init__(self, session: Session) -> None:
        self.usage = Usage()
        self.misses: list[tuple[float, int, str]] = []
        """When, how many tokens were paid for again, and why."""
        self.cause = ""
        """What has changed the prompt since the last reply."""
        self._last: tuple[float, ev.Replied] | None = None
        for entry in session.store.entries(session.id, *BILLED):
            self._see(entry.event, entry.at)
        session.subscribe(lambda event: self._see(event, time.time()))

    def _see(self, event: ev.Event, at: float) -> None:
        """A subagent's bill is in its `CallFinished`, so nested events do not count."""
        if isinstance(event, BILLED):
            self.usage += event.usage
        if isinstance(event, ev.Rewritten):
            self.cause = {
                "compaction": tr("the conversation was compacted"),
                "rewind": tr("the conversation was rewound"),
            }.get(event.reason, tr("part of the conversation was withdrawn"))
        elif isinstance(event, ev.Replied):
            if self._last:
                self._compare(event, self._last[1], at, at - self._last[0])
            self._last, self.cause = (at, event), ""

    def _compare(self, reply: ev.Replied, before: ev.Replied, at: float, pause: float) -> None:
        lost = min(before.usage.input, reply.usage.input) - reply.usage.hit
        if lost < LARGE_MISS:
            return
        if reply.model != before.model:
            cause = tr("the model changed")
        elif pause > LONG_PAUSE:
            cause = tr("the cache expired in a pause of {hours:.1f} hours", hours=pause / 3600)
        else:
            cause = tr("the server had not kept the prompt")
        self.misses.append((at, lost, self.cause or cause))
