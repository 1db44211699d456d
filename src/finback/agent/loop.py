"""The loop: ask the model, run its calls, and ask again until it is done. Start reading here."""

from __future__ import annotations

from contextlib import aclosing
from typing import TYPE_CHECKING

from finback.agent.calls import Calls
from finback.agent.repeats import Repeats
from finback.core.errors import BadReply, ContentFiltered, ModelError, Stopped
from finback.core.events import Replied, Retrying, State
from finback.core.language import tr
from finback.core.messages import UserMessage, note
from finback.core.model import CallReady

if TYPE_CHECKING:
    from finback.agent.conversation import Conversation


async def work(chat: Conversation) -> None:
    """Returns when the turn is done. Limits and failures are raised."""
    repeats = Repeats()
    while True:
        async with Calls(chat) as calls:  # on any way out, every call has a result
            reply = await ask(chat, calls)
            if reply.message.calls:
                chat.enter(State.EXECUTING_TOOLS)
                results = await calls.finish(reply)
                if warning := repeats.see(reply.message.calls, results):
                    chat.add(warning)
                continue
        if reply.cut_off:
            raise Stopped("max_tokens", tr("The answer was cut off at the output limit."))
        if chat.queued:  # the user has said more meanwhile
            continue
        if objection := await first_objection(chat, reply.message.text):
            chat.add(objection)
        elif not chat.queued:  # or has while the hooks were at work
            return


async def ask(chat: Conversation, calls: Calls) -> Replied:
    """One step. The model client retries what may pass; here, faults that need a new prompt."""
    chat.meter.take_step()
    chat.enter(State.ASKING_MODEL)
    nudged = False
    while True:
        await add_queued(chat)
        for hooks in chat.hooks:
            await hooks.before_request(chat)
        chat.meter.check_budget()  # a summary or a failed reply may have used it up
        chat.commit()
        try:
            with chat.meter.billing_failure():
                return await stream_reply(chat, calls)
        except ModelError as error:
            await calls.discard()
            if isinstance(error, BadReply) and not nudged:
                nudged = True
                chat.emit(Retrying(str(error), attempt=1, attempts=1, delay=0, usage=error.usage))
                chat.add(note("nudge", error.nudge))
            elif isinstance(error, ContentFiltered):
                chat.withhold_unanswered()
                raise
            elif not await recovered(chat, error):
                raise


async def add_queued(chat: Conversation) -> None:
    """A message stays in the queue while hooks look at it, so a cancel does not lose it."""
    while chat.queued:
        message = first = chat.queued[0]
        for hooks in chat.hooks:
            message = await hooks.screen(chat, message)
        if first in chat.queued:  # unless the user has taken it back meanwhile
            chat.queued.remove(first)
            chat.add(message)


async def stream_reply(chat: Conversation, calls: Calls) -> Replied:
    """Pass the reply on as it arrives, and hand each call over as soon as it is whole."""
    async with aclosing(chat.agent.model.stream(chat.prompt)) as events:
        async for event in events:
            match event:
                case CallReady():
                    calls.offer(event.call)
                case Retrying():
                    chat.meter.spend(event.usage)
                    await calls.discard()
                    chat.emit(event)
                case Replied():
                    chat.meter.spend(event.usage)
                    chat.meter.require_price(event.model, event.usage)
                    calls.expect(event.message.calls)
                    chat.emit(event)
                    return event
                case _:
                    chat.emit(event)
    raise ModelError(tr("The model ended its stream without a reply."))


async def recovered(chat: Conversation, error: ModelError) -> bool:
    """Whether a hook has mended the cause, as compaction does for a prompt that is too long."""
    mended = [await hooks.recover(chat, error) for hooks in chat.hooks]
    return any(mended)


async def first_objection(chat: Conversation, text: str) -> UserMessage | None:
    """The model says that it is done, but the program decides."""
    for hooks in chat.hooks:
        if objection := await hooks.before_finish(chat, text):
            return objection
    return None
