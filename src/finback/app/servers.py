"""Which MCP servers a folder has. Of two with one name, the later source wins whole."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from finback.app.settings import read_table
from finback.app.setup import Setup
from finback.app.sources import CLAUDE_STATE, CODEX_CONFIG, MCP_JSON, Sources
from finback.core.errors import ConfigError
from finback.core.language import tr
from finback.extensions.mcp_config import Entry, entries_in, parse_config
from finback.host.text import read_text


class ClaudeState(Struct, rename="camel"):
    """What matters here of `~/.claude.json`, which can run to megabytes, or of a project in it."""

    mcp_servers: Any = None
    disabled_mcp_servers: list[str] = []
    disabled_mcpjson_servers: list[str] = []
    projects: dict[str, Raw] = {}


def configured(sources: Sources) -> Iterator[tuple[Any, Path]]:
    """Each table of servers by name, with the file that holds it."""
    setup, codex, claude = sources.setup, Path.home() / CODEX_CONFIG, Path.home() / CLAUDE_STATE
    users = local = ClaudeState()
    with sources.skipping_faults():
        yield _servers_in(codex)[1], codex
    with sources.skipping_faults():
        if os.path.exists(claude):
            users, local = _claude_state(claude, setup.project)
    yield users.mcp_servers, claude
    turned_off = [*local.disabled_mcpjson_servers]
    turned_off += [name for file in setup.files for name in file.servers_off]
    for path in (f / name for f in sources.project_folders for name in (CODEX_CONFIG, MCP_JSON)):
        with sources.skipping_faults():
            text, entries = _servers_in(path) if path != codex else ("", {})
            if entries and setup.trusts(path, text):
                setup.loaded.append(path)
                if isinstance(entries, dict):
                    entries = {name: e for name, e in entries.items() if name not in turned_off}
                yield entries, path
    yield local.mcp_servers, claude
    yield {name: {"disabled": True} for name in local.disabled_mcp_servers}, claude
    for file in setup.files:
        yield file.mcp_servers, file.path


def given(setup: Setup) -> Iterator[Any]:
    """The tables of `--mcp-config`, which takes JSON or the name of a file."""
    for value in setup.mcp_configs:
        if value.lstrip().startswith("{"):
            yield entries_in(parse_config(value, "--mcp-config"))
        else:
            yield entries_in(read_table(setup.folder / os.path.expanduser(value))[1])


def may_start(entry: Entry, sources: Sources) -> bool:
    from finback.extensions.scripts import scripts_of

    setup, words = sources.setup, [entry.command, *map(str, entry.args)]
    return sources.may_run(scripts_of([words], setup.folder / entry.cwd, setup.project))


def _servers_in(path: Path) -> tuple[str, Any]:
    is_codex = path.suffix == ".toml"
    if not os.path.exists(path) or (is_codex and "mcp_servers" not in read_text(path)):
        return "", {}
    text, table = read_table(path)
    return text, table.get("mcp_servers") if is_codex else entries_in(table)


def _claude_state(path: Path, project: Path) -> tuple[ClaudeState, ClaudeState]:
    """The user's servers for every project, and those for this one."""
    try:
        users = msgspec.json.decode(read_text(path).strip() or "{}", type=ClaudeState)
        local = users.projects.get(str(project)) or users.projects.get(project.as_posix())
        return users, msgspec.json.decode(local or b"{}", type=ClaudeState)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ConfigError(tr("{path} does not parse: {cause}.", path=path, cause=error)) from None
