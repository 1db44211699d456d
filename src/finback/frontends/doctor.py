"""`finback doctor`: is everything in place to work here? It makes no billed request."""

from __future__ import annotations

import asyncio
import platform
import shutil
from argparse import Namespace
from collections.abc import AsyncIterator, Iterator
from typing import Literal

from msgspec import Struct
from rich.cells import cell_len

from finback import __version__
from finback.app.coding import CodingAgent
from finback.app.permissions import find_secrets
from finback.app.setup import Setup
from finback.core.credentials import Credentials
from finback.core.errors import ConfigError, FinbackError, ModelError
from finback.core.language import tr
from finback.core.printable import printable
from finback.frontends.start import exit_code, setup_from
from finback.host import places
from finback.host.workspace import Workspace
from finback.llm import account
from finback.llm.client import connect
from finback.llm.options import DEFAULT_MODEL, ModelOptions

_MOST_MODELS = 12
_SHELL_SECONDS = 20


class Row(Struct, frozen=True):
    topic: str
    text: str
    mark: Literal["ok", "!", "x"] = "ok"
    code: int = 0


def main(options: Namespace) -> int:
    """Exits as a run would: 2 for bad settings or a bad key, 1 for what else would stop it."""
    return asyncio.run(_report(options))


async def _report(options: Namespace) -> int:
    print(f"finback {__version__}, Python {platform.python_version()}, {platform.system()}")
    try:
        setup = setup_from(options)
    except ConfigError as error:
        return _show(_failure(tr("Settings"), error))
    codes = [_show(row) async for row in _server(setup)]
    try:
        # The agent that a run would build, but with a model that needs no key and is never asked.
        idle = connect(Credentials(base_url="http://localhost"), ModelOptions())
        agent = CodingAgent(setup, model=idle)
    except ConfigError as error:
        return _show(_failure(tr("Settings"), error))
    try:
        codes += [_show(row) async for row in _commands(agent)]
        return max(codes + [_show(row) for row in _files(agent)])
    finally:
        await agent.close()


def _show(row: Row) -> int:
    padding = " " * max(1, 11 - cell_len(row.topic))
    print(printable(f"{row.mark:3}{row.topic}{padding}{row.text}"), flush=True)
    return row.code


def _failure(topic: str, error: FinbackError) -> Row:
    return Row(topic, str(error), "x", exit_code(error))


async def _server(setup: Setup) -> AsyncIterator[Row]:
    try:
        credentials = setup.credentials
    except ConfigError as error:
        yield _failure(tr("Key"), error)
        return
    mask = find_secrets(Workspace(setup.folder), credentials).mask
    if credentials.api_key:
        yield Row(tr("Key"), tr("from {source}", source=credentials.source))
    else:
        yield Row(tr("Key"), tr("none; the address is from {source}", source=credentials.source))
    if other := credentials.overridden:
        yield Row(tr("Key"), tr("{path} holds another key, which is not used", path=other), "!")
    try:
        models = [model.id for model in await account.list_models(credentials)]
    except ModelError as error:
        yield Row(tr("Server"), mask(str(error)), "x", exit_code(error))
        return
    yield Row(tr("Server"), mask(tr("{url} answers", url=credentials.base_url)))
    listed = models if len(models) <= _MOST_MODELS else [*models[:_MOST_MODELS], "…"]
    yield Row(tr("Models"), ", ".join(listed))
    chosen = setup.overrides.get("model") or credentials.model or setup.settings.model
    if (chosen := chosen or DEFAULT_MODEL) not in models:
        yield Row(tr("Models"), tr("the server does not list {model}", model=chosen), "!")
    if credentials.deepseek:
        yield await _balance(credentials)


async def _balance(credentials: Credentials) -> Row:
    try:
        balance = await account.balance(credentials)
    except ModelError:
        return Row(tr("Balance"), tr("the server did not say"), "!")
    amounts = ", ".join(f"{amount.total} {amount.currency}" for amount in balance.amounts)
    if balance.available:
        return Row(tr("Balance"), amounts)
    return Row(tr("Balance"), tr("{amounts}: too low, so top it up", amounts=amounts), "x", 1)


async def _commands(agent: CodingAgent) -> AsyncIterator[Row]:
    """Runs one command for real, in the sandbox that a conversation would get."""
    sandbox, shell = agent.sandbox, agent.shell
    version = "echo $BASH_VERSION" if shell.kind == "bash" else '"$($PSVersionTable.PSVersion)"'
    try:
        result = await shell.run(version, timeout=_SHELL_SECONDS)
        yield _sandbox(sandbox.level)
        for name, cause in sandbox.skipped.items():
            yield Row(tr("Sandbox"), tr("cannot use {name}: {cause}", name=name, cause=cause), "!")
        said = result.text.strip()
        if result.exit_code == 0:  # warnings, such as one about the locale, come first
            yield Row(tr("Shell"), shell.kind + " " + said.rpartition("\n")[2])
        else:
            yield Row(tr("Shell"), f"{shell.kind}: {said}", "x", 1)
    except FinbackError as error:
        yield _failure(tr("Shell"), error)
    if not shutil.which("rg"):
        yield Row(tr("Search"), tr("rg is not installed, so searches are slower"), "!")


def _sandbox(level: str) -> Row:
    if level == "none":
        return Row(tr("Sandbox"), tr("none, so each command that may change something asks"), "!")
    if level == "landlock":
        return Row(tr("Sandbox"), tr("landlock, so even loopback needs the network grant"))
    return Row(tr("Sandbox"), level)


def _files(agent: CodingAgent) -> Iterator[Row]:
    setup, policy = agent.setup, agent.permissions
    count = len(list(policy.rules))
    yield Row(tr("Mode"), tr("{mode}; rules: {count}", mode=policy.mode, count=count))
    if servers := [server.name for server in agent.extensions.mcp.status()]:
        yield Row("MCP", ", ".join(servers))
    yield Row(tr("Data"), str(places.data_dir()))
    for path in setup.loaded:
        yield Row(tr("Loaded"), str(path))
    for path in setup.untrusted:
        yield Row(tr("Skipped"), tr("{path} is not trusted yet; see --trust", path=path), "!")
    for warning in setup.warnings:
        yield Row(tr("Settings"), warning, "!")
