"""What the coding agent does on the side of each turn."""

from __future__ import annotations

import asyncio

from finback.agent.conversation import Conversation
from finback.agent.hooks import TurnHooks
from finback.agent.tool import ToolOutput
from finback.app.undo import Undo
from finback.core.effects import Action
from finback.core.messages import UserMessage
from finback.core.threads import in_thread
from finback.host.shell import Shell
from finback.policy import shell as shell_analysis
from finback.policy.coding import CodingPolicy

SECONDS_FOR_A_REQUEST_TO_LEAVE = 0.01


class Chores(TurnHooks):
    """Keeps the agent's parts informed, and does their slow start while the model thinks."""

    def __init__(self, permissions: CodingPolicy, shell: Shell, undo: Undo) -> None:
        self._permissions, self._shell, self._undo = permissions, shell, undo
        self._warm = False
        self._warming: asyncio.Task[None] | None = None

    async def before_turn(self, chat: Conversation, message: UserMessage) -> None:
        await self.screen(chat, message)
        self._warm = False

    async def screen(self, chat: Conversation, message: UserMessage) -> UserMessage:
        if not message.note:  # a site or a temporary file that the user names is theirs to give
            self._permissions.mention(message.text)
            self._shell.sandbox.mention(message.text)
        return message

    async def before_request(self, chat: Conversation) -> None:
        if not self._warm:
            self._warm, self._warming = True, asyncio.create_task(self._warm_up())

    async def after_call(self, action: Action, output: ToolOutput) -> ToolOutput:
        if action.tool == "web_search":
            self._permissions.mention(output.text)
        return output

    async def stop(self) -> None:
        if self._warming and not self._warming.done():
            self._warming.cancel()
            await asyncio.gather(self._warming, return_exceptions=True)

    async def _warm_up(self) -> None:
        await asyncio.sleep(SECONDS_FOR_A_REQUEST_TO_LEAVE)
        self._undo.warm_up()
        await asyncio.gather(self._shell.warm_up(), in_thread(shell_analysis.warm_up))
