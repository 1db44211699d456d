"""Starting a session, with the questions that may come first: trust, the key, which to resume."""

from __future__ import annotations

import re
from argparse import Namespace
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from finback.app import keys
from finback.app.figures import moment
from finback.app.session import Session
from finback.app.setup import Setup
from finback.core.credentials import Credentials, is_loopback
from finback.core.errors import AuthenticationError, ConfigError, ModelError
from finback.core.language import tr
from finback.frontends.start import setup_from
from finback.frontends.terminal.dialogs import Dialogs, exactly
from finback.frontends.terminal.lines import BAD, DIM, WARNING, palette
from finback.frontends.terminal.menus import Choice
from finback.frontends.terminal.screen import Screen
from finback.host import places
from finback.store.conversations import Store


class Opener:
    def __init__(self, screen: Screen, options: Namespace) -> None:
        self.screen, self.options, self.dialogs = screen, options, Dialogs(screen)
        self._asked: set[Path] = set()

    async def session(self, resume: str | None = None, fork: bool = False) -> Session:
        """Some project content comes to light only as the session is built."""
        while True:
            setup = await self._setup()
            session = Session(
                setup,
                resume=resume,
                fork=fork,
                approve=self.dialogs.approve,
                ask_user=self.dialogs.ask_user,
            )
            try:
                if not await self._ask_trust(setup):
                    return session
            except BaseException:
                await session.close()
                raise
            await session.close()
            resume, fork = resume if resume is None else session.id, False

    async def pick(self, leave_out: str = "") -> str | None:
        """The id of a conversation in this folder."""
        with closing(Store(places.data_dir())) as store:
            found = [s for s in store.recent(setup_from(self.options).folder) if s.id != leave_out]
        if not found:
            self.screen.say(tr("There is no earlier conversation in this folder."), DIM)
            return None
        choices = {s.id: Choice(s.title, f"{moment(s.updated)}  {s.id[:8]}") for s in found}
        return await self.screen.choose(tr("Resume which conversation?"), choices, searchable=True)

    async def _setup(self) -> Setup:
        while True:
            setup = setup_from(self.options)
            self.screen.style = palette(setup.settings.theme)
            if not (await self._ask_trust(setup) or await self._ask_key(setup)):
                return setup

    async def _ask_trust(self, setup: Setup) -> bool:
        """True if more is trusted now."""
        screen = self.screen
        if self._asked.issuperset(setup.untrusted):
            return False
        self._asked.update(setup.untrusted)
        for path, content in setup.untrusted.items():
            lines = [[("", line)] for line in re.split(r"\r?\n", screen.mask(content).strip())]
            screen.gap()
            screen.print([*exactly([[(f"{WARNING} bold", str(path))], *lines], screen.width), []])
        title = tr(
            "This project can run programs, or send your code elsewhere, as shown. Trust it?"
        )
        choices = {
            True: Choice(tr("Yes"), tr("until it changes")),
            False: Choice(tr("No"), tr("go on without it")),
        }
        if trusted := await screen.choose(title, choices, selected=False, unasked=True):
            setup.grant_trust()
        return bool(trusted)

    async def _ask_key(self, setup: Setup) -> bool:
        """True if a key was saved. It is checked first, which costs nothing."""
        found = setup.credentials if setup.has_credentials else Credentials()
        if found.api_key or not found.deepseek or not await self._wants_key(found):
            return False
        self.screen.say(
            tr("finback needs a DeepSeek API key: https://platform.deepseek.com/api_keys")
        )
        while (key := await self.screen.enter(tr("Paste your key"), secret=True)) is not None:
            try:
                given = replace(found, api_key=key.strip("\"'"), source=tr("the keyboard"))
                if given.api_key and await self._accepted(given):
                    self.screen.say(tr("Saved in {path}.", path=keys.save(given)), DIM)
                    return True
            except (ConfigError, ModelError) as error:
                self.screen.say(str(error), BAD)
        return keys.missing()

    async def _wants_key(self, found: Credentials) -> bool:
        """A server on this machine may need none."""
        if not is_loopback(found.base_url):
            return True
        try:
            return not await self._accepted(found)
        except ModelError:
            return False

    async def _accepted(self, credentials: Credentials) -> bool:
        from finback.llm.account import list_models

        self.screen.hint = tr("Checking the key…")
        try:
            await list_models(credentials)
        except AuthenticationError:
            if credentials.api_key:
                self.screen.say(
                    tr("The server refused that key; check it and paste it again."), BAD
                )
            return False
        finally:
            self.screen.hint = ""
        return True
