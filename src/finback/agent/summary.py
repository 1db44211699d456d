"""One compaction: ask for a summary, and put it in the place of the older messages."""

from __future__ import annotations

from contextlib import aclosing
from typing import TYPE_CHECKING

from msgspec.structs import replace

from finback.agent.gauge import ABOUT_ONE_TURN, FULL, Gauge
from finback.agent.keeping import (
    clip,
    fit_for_summary,
    just_said,
    lasting_notes,
    restated,
    split,
    without_images,
    without_notes,
)
from finback.agent.limits import Meter
from finback.core.errors import BadReply, ContentFiltered, ContextOverflow, FinbackError, ModelError
from finback.core.events import Notice, Replied, Retrying
from finback.core.language import tr
from finback.core.messages import Message, Prompt, ToolResult, UserMessage, note
from finback.core.tokens import size

if TYPE_CHECKING:
    from finback.agent.compaction import Compaction, Trigger
    from finback.agent.conversation import Conversation

ASK = """\
Stop working and call no tool. The context is full, and your next reply will replace it.
Write a summary, of at most {words} words, from which you can go on: the goal and its constraints, \
what is done and checked, decisions, errors, exact paths and names, and what remains. \
Say so if you are waiting for the user."""
LEAD = "Earlier messages were replaced by your own summary of them:"
TOO_MANY_BYTES = 413
"""The HTTP status for a request that is too large in bytes, not in tokens."""
LEAST_ROOM = 300
LONGEST_SUMMARY = 4000
NEARLY_OVER = 0.95
"""Past this share of the window, a turn cannot go on without compaction."""
TRIES_A_STEP = 4
"""Compactions with no reply between them."""
BAD_SUMMARIES = 2
OVERFLOWS = 5
"""Refusals, as too long, of the request for one summary."""


class CompactionError(FinbackError):
    """The history is as it was."""


async def compact_if_it_helps(hooks: Compaction, chat: Conversation) -> None:
    """While the prompt still fits, a failure is only a warning. The overflow brings another try."""
    gauge, compactor = Gauge.of(chat), Compactor(hooks, chat, chat.meter)
    if compactor.room < LEAST_ROOM or compactor.droppable < compactor.room // 2:
        return
    try:
        await compactor.compact("auto")
    except CompactionError as error:
        if gauge.tokens > NEARLY_OVER * chat.agent.model.context_window:
            raise
        gauge.full = NEARLY_OVER
        chat.emit(Notice(str(error), warning=True))


async def compact_after_overflow(
    hooks: Compaction, chat: Conversation, error: ContextOverflow
) -> None:
    gauge, model = Gauge.of(chat), chat.agent.model
    messages = chat.prompt.messages
    if error.status == TOO_MANY_BYTES and (lighter := without_images(messages)) != messages:
        notice = tr("The request was too large, so its images were left out.")
        chat.emit(Notice(notice, warning=True))
        chat.rewrite(lighter, "compaction")
        return
    _learn_window(chat, error, gauge.tokens)
    if gauge.tokens <= model.context_window:  # the text is denser than was thought
        gauge.learn(model.context_window + 1)
    compactor = Compactor(hooks, chat, chat.meter)
    if gauge.tries >= TRIES_A_STEP or min(compactor.room, compactor.droppable) < LEAST_ROOM:
        raise compactor.too_large()
    await compactor.compact("auto")


async def compact_on_demand(hooks: Compaction, chat: Conversation, focus: str) -> None:
    meter = Meter()
    compactor = Compactor(hooks, chat, meter)
    if compactor.droppable < LEAST_ROOM:
        chat.emit(Notice(tr("There is too little to compact.")))
        return
    if compactor.room < LEAST_ROOM:
        raise compactor.too_large()
    try:
        await compactor.compact("manual", chat.clean(focus))
    finally:
        chat.usage += meter.usage
        chat.commit()


def _learn_window(chat: Conversation, error: ContextOverflow, refused: int) -> None:
    """If the server names no size, it lies between what was accepted and what was refused."""
    guess = max(Gauge.of(chat).accepted, refused // 2)
    model = chat.agent.model
    model.context_window = error.window or min(model.context_window, guess)


class Compactor:
    """One compaction. Sizes are estimates; `Gauge.scale` turns the window into the same unit."""

    def __init__(self, hooks: Compaction, chat: Conversation, meter: Meter) -> None:
        self._hooks, self._chat, self._gauge = hooks, chat, Gauge.of(chat)
        self._meter = Meter(parent=meter)
        self._messages = list(chat.prompt.messages)
        self._notes = size(lasting_notes(self._messages).values())
        self._just_said = size(just_said(self._messages))
        self.droppable = size(self._messages) - self._notes - self._just_said
        """All but what must be kept: the lasting notes and the user's last message."""

    @property
    def _window(self) -> int:
        return int(self._chat.agent.model.context_window / self._gauge.scale)

    @property
    def room(self) -> int:
        """For the user's earlier words, the summary and the tail."""
        free = int(FULL * self._window) - self._gauge.fixed - self._notes
        return max(free - self._just_said, free // 4)

    async def compact(self, trigger: Trigger, focus: str = "") -> None:
        chat, gauge, before = self._chat, self._gauge, self._gauge.tokens
        gauge.tries += 1
        await self._hooks.starting(chat, trigger, focus)
        chat.emit(Notice(tr("Compacting the conversation…")))
        standing = [*self._hooks.standing(chat), *restated(gauge.turn_notes, self.room)]
        standing = [replace(message, text=chat.clean(message.text)) for message in standing]
        head, summary, tail = await self._summarise(focus, standing)
        kept = [*head, note("summary", chat.clean(f"{LEAD}\n{summary}")), *standing, *tail]
        if size(kept) >= size(self._messages):
            raise CompactionError(tr("The summary saved no room, so nothing was compacted."))
        meanwhile = chat.prompt.messages[len(self._messages) :]
        chat.rewrite(kept + meanwhile, "compaction", usage=self._meter.usage)
        gauge.full = FULL
        done = tr("Compacted from {old:,} to {new:,} tokens.", old=before, new=gauge.tokens)
        chat.emit(Notice(done))
        await self._hooks.finished(chat, trigger, chat.clean(summary))

    async def _summarise(
        self, focus: str, standing: list[UserMessage]
    ) -> tuple[list[Message], str, list[Message]]:
        """The summary, between what is kept before it and after it.

        The request is the conversation plus one message, so it is read from the cache.
        """
        replaced = {"summary", *ABOUT_ONE_TURN, *(message.note for message in standing)}
        candidates = without_notes(self._messages, replaced)
        bad = overflows = 0
        while bad < BAD_SUMMARIES:
            if overflows == OVERFLOWS or self.room < LEAST_ROOM:
                raise self.too_large()
            head, tail = split(candidates, max(LEAST_ROOM, self.room - size(standing)))
            length = min(self.room // 4, LONGEST_SUMMARY)
            ask = note("compact", f"{ASK.format(words=length // 3)}\n{focus}".strip())
            free = self._window - self._gauge.fixed - size([ask]) - length
            budget = int(free * 0.7**overflows)  # less after each refusal
            messages = [*fit_for_summary(self._messages, budget, len(tail)), ask]
            try:
                reply = await self._reply_to(messages)
            except ContextOverflow as error:
                refused = (self._gauge.fixed + size(messages)) * self._gauge.scale
                _learn_window(self._chat, error, int(refused))
                overflows += 1
                continue
            if reply and reply.message.text.strip() and not (reply.message.calls or reply.cut_off):
                return head, clip(reply.message.text.strip(), length), tail
            bad += 1
        raise CompactionError(tr("The model gave no usable summary, so nothing was compacted."))

    async def _reply_to(self, messages: list[Message]) -> Replied | None:
        """None of this joins the history, and no call in the reply is run."""
        chat = self._chat
        prompt = Prompt(chat.prompt.system, chat.prompt.tools, messages)
        try:
            with self._meter.billing_failure():
                async with aclosing(chat.agent.model.stream(prompt)) as events:
                    async for event in events:
                        if isinstance(event, Retrying):
                            self._meter.spend(event.usage)
                            chat.emit(Notice(event.reason, warning=True))
                        elif isinstance(event, Replied):
                            self._meter.spend(event.usage)
                            return event
        except ModelError as error:
            if isinstance(error, ContentFiltered):
                chat.withhold_unanswered()
            if not isinstance(error, BadReply):
                raise
        return None

    def too_large(self) -> CompactionError:
        """Names what takes the most room."""
        results = size(m for m in self._messages if isinstance(m, ToolResult))
        parts = {
            tr("the system prompt and tools (try --tools bash)"): self._gauge.fixed,
            tr("the instruction files and notes"): self._notes,
            tr("your last message"): self._just_said,
            tr("the tools' results"): results if self.room >= LEAST_ROOM else 0,
        }
        part = max(parts, key=lambda name: parts[name])
        return CompactionError(
            tr(
                "The model's window of {window:,} tokens is too small, even with compaction: "
                "about {tokens:,} go to {part}.",
                window=self._chat.agent.model.context_window,
                tokens=round(parts[part] * self._gauge.scale),
                part=part,
            )
        )
