"""A session whose agent works in a copy, and the account of what it changed there."""

from __future__ import annotations

import functools
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from finback.app.coding import CodingAgent
from finback.app.longwork.copy_agent import Changes, CopyAgent, NoUndo, make_copies, place_note
from finback.app.parts import make_parts
from finback.app.session import Session
from finback.app.setup import Setup
from finback.core.threads import in_thread


@asynccontextmanager
async def session_in_copy(
    setup: Setup, check: str, data: Path, skip: Iterable[Path]
) -> AsyncIterator[tuple[Session, Changes]]:
    """The copy's changes are found once, when the receipt asks for them at the end of the turn."""
    async with AsyncExitStack() as stack:
        original = CodingAgent(setup, parts=make_parts(setup, "", undo_type=NoUndo))
        stack.push_async_callback(original.close)
        original.sandbox.acquire(original)
        stack.callback(original.sandbox.release, original)
        copies = await make_copies(original, check, skip=skip)
        stack.callback(copies.remove)
        await in_thread(copies.fill)
        (root,) = copies.roots
        changes = functools.cache(lambda: copies.changes(root))

        def agent(id: str) -> CopyAgent:
            return CopyAgent(original, root, copies, id=id, changes=changes)

        session = Session(setup, data=data, make_agent=agent)
        stack.push_async_callback(session.close)
        if not copies.mounted:
            session.chat.queued.append(place_note(root))
        yield session, changes
