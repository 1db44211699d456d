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
        self._chat = session.chat
        self._settled = self._since = Usage()
        """The turns that have ended, and what has been billed since the last of them."""
        self.misses: list[tuple[float, int, str]] = []
        """When, how many tokens were paid for again, and why."""
        self.cause = ""
        """What has changed the prompt since the last reply."""
        self._last: tuple[float, ev.Replied] | None = None
        for entry in session.store.entries(session.id, *BILLED, ev.TurnStarted, ev.TurnEnded):
            self._see(entry.event, entry.at)
        session.subscribe(lambda event: self._see(event, time.time()))

    @property
    def usage(self) -> Usage:
        return self._settled + (self._chat.meter.usage if self._chat.busy else self._since)

    def _see(self, event: ev.Event, at: float) -> None:
        """Only a turn's end has all of its bill. Single events count for a crash or `/compact`."""
        if isinstance(event, BILLED):
            self._since += event.usage
        elif isinstance(event, ev.TurnStarted):
            self._settled, self._since = self._settled + self._since, Usage()
        elif isinstance(event, ev.TurnEnded):
            self._settled, self._since = self._settled + event.usage, Usage()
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
