"""A conversation's events, gathered into the steps that every form of trace shows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Literal

from msgspec import Struct

from finback.app.notes.recall import secrets_in
from finback.core import events
from finback.core.messages import ToolCall, Usage
from finback.frontends.replay import masked
from finback.host import places
from finback.store.conversations import Store, Summary
from finback.store.log import Header

Timed = tuple[float, events.Event]


class Call(Struct):
    call: ToolCall
    started: events.CallStarted | None = None
    finished: events.CallFinished | None = None
    at: float = 0
    inner: list[Timed] = []
    """The events of a subagent."""
    steps: list[Step] = []
    seconds: float = 0

    @property
    def bill(self) -> Usage:
        if self.steps:
            return total(self.steps)
        return self.finished.usage if self.finished else Usage()

    @property
    def failed(self) -> bool:
        return not self.finished or self.finished.result.is_error or bool(self.finished.exit_code)


class Step(Struct):
    kind: Literal["user", "note", "reply", "retry", "notice", "rewrite", "attempt", "answer", "end"]
    """An answer is the winning attempt's last reply, repeated in the conversation."""
    at: float
    text: str
    topic: str = ""
    """A note's topic, a rewrite's reason, a reply's model, an attempt's number or a turn's stop."""
    usage: Usage = Usage()
    seconds: float = 0
    number: int = 0
    """Replies are counted from 1, a subagent's apart."""
    reasoning: str = ""
    calls: list[Call] = []
    warning: bool = False
    ending: events.TurnEnded | None = None

    @property
    def bill(self) -> Usage:
        """With what its calls spent. A turn's total is in `ending`."""
        return sum((call.bill for call in self.calls), self.usage)

    @property
    def opens_turn(self) -> bool:
        return self.kind == "user" and self.topic == "turn"

    @property
    def until(self) -> float:
        """When it and its calls had ended, as far as is known."""
        ends = [call.at + call.seconds for call in self.calls]
        ends += [call.steps[-1].until for call in self.calls if call.steps]
        return max([self.at + self.seconds, *ends])

    @property
    def state(self) -> events.State:
        return events.State.EXECUTING_TOOLS if self.calls else events.State.ASKING_MODEL


class Trace(Struct):
    about: Summary
    header: Header
    steps: list[Step]
    damaged: int = 0


def load(id: str | None, folder: Path, data: Path | None = None) -> Trace:
    """The conversation whose id starts so, or else the latest in `folder`."""
    with closing(Store(data or places.data_dir())) as store:
        about = store.find(id, folder)
        mask = secrets_in(Path(about.folder)).mask
        steps = gather((e.at, masked(e.event, mask)) for e in store.entries(about.id))
        header = store.header(about.id)
        return Trace(masked(about, mask), masked(header, mask), steps, store.damaged)


def turns(steps: list[Step]) -> list[tuple[float, float]]:
    """When each turn began and ended. The time between them is the user's."""
    spans: list[tuple[float, float]] = []
    running = False
    for step in steps:
        if step.opens_turn:
            spans.append((step.at, step.at))
            running = True
        elif running and step.topic != "resumed":
            spans[-1] = spans[-1][0], max(spans[-1][1], step.until)
        running = running and step.kind != "end" and step.topic != "resumed"
    return spans


def total(steps: Iterable[Step]) -> Usage:
    """An ended turn has its own bill, which also holds requests that left no step."""
    settled = running = Usage()
    for step in steps:
        if step.ending:
            settled, running = settled + step.ending.usage, Usage()
        elif step.opens_turn:
            settled, running = settled + running, Usage()
        else:
            running += step.bill
    return settled + running


def with_attempts(steps: Iterable[Step]) -> list[Step]:
    """An attempt's steps in its place, since attempts do the main agent's work."""
    flat = []
    for step in steps:
        flat += step.calls[0].steps if step.kind == "attempt" else [step]
    return flat


def replies(steps: Iterable[Step]) -> list[Step]:
    return [step for step in with_attempts(steps) if step.kind == "reply"]


def every_reply(steps: Iterable[Step]) -> Iterator[Step]:
    """Those of subagents and attempts too."""
    for step in steps:
        if step.kind == "reply":
            yield step
        for call in step.calls:
            yield from every_reply(call.steps)


def every_call(steps: Iterable[Step]) -> Iterator[Call]:
    return (call for step in steps for call in step.calls)


def gather(timed: Iterable[Timed]) -> list[Step]:
    steps: list[Step] = []
    calls: dict[str, Call] = {}
    new_turn = False
    for at, event in timed:
        if isinstance(event, events.TurnStarted):
            calls, new_turn = {}, True
        elif step := _step(at, event):
            if step.kind == "reply":
                calls = {call.call.id: call for call in step.calls}
            elif step.kind == "user" and new_turn:
                step.topic, new_turn = "turn", False
            steps.append(step)
        elif isinstance(event, events.Nested):
            if (id := event.call_id) not in calls:
                calls[id] = Call(ToolCall(id, id, "{}"), at=at)
                steps.append(Step("attempt", at, "", id.rpartition("-")[2], calls=[calls[id]]))
            calls[id].inner.append((at, event.event))
        elif isinstance(event, events.CallStarted) and (call := calls.get(event.call.id)):
            call.started, call.at = event, at
        elif isinstance(event, events.CallFinished) and (call := calls.get(event.call.id)):
            # A cancelled call has no time of its own, and an early one is logged after its start.
            call.finished = event
            call.seconds = event.seconds or (at - call.at if call.started else 0)
            call.at = min(call.at, at - call.seconds)
    for call in every_call(steps):
        call.steps = gather(call.inner)
    for number, reply in enumerate(replies(steps), 1):
        reply.number = number
    return steps


def _step(at: float, event: events.Event) -> Step | None:
    match event:
        case events.Said(message=said):
            return Step("note" if said.note else "user", at, said.text, said.note)
        case events.Replied(message=reply) if not (event.seconds or event.usage.requests):
            return Step("answer", at, reply.text, event.model)
        case events.Replied(message=reply):
            return Step(
                "reply",
                at - event.seconds,
                reply.text,
                event.model,
                event.usage,
                event.seconds,
                reasoning=reply.reasoning,
                calls=[Call(call, at=at) for call in reply.calls],
                warning=event.cut_off,
            )
        case events.Retrying():
            return Step("retry", at, event.reason, usage=event.usage, warning=True)
        case events.Notice():
            return Step("notice", at, event.text, warning=event.warning)
        case events.Rewritten():
            summaries = [m.text for m in event.messages if getattr(m, "note", "") == "summary"]
            text = "".join(summaries) if event.reason == "compaction" else ""
            return Step("rewrite", at, text, event.reason, event.usage)
        case events.TurnEnded():
            failed = event.stop != "done"
            return Step("end", at, event.error, event.stop, warning=failed, ending=event)
    return None
