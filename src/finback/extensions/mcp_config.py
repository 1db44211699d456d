"""One server's entry, as Claude Code and Codex write it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl
from zlib import crc32

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from finback.core.errors import ConfigError
from finback.core.language import tr

Text = str | int | float | bool
Span = Annotated[float, Meta(gt=0, le=1e9)]
_CODEX_NAMES = {"http_headers": "headers"}


class Entry(Struct, frozen=True, kw_only=True):
    type: Literal["stdio", "local", "http", "streamable-http", "sse"] | None = None
    command: str = ""
    args: tuple[Text, ...] = ()
    env: dict[str, Text] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    bearer_token_env_var: str = ""
    startup_timeout_sec: Span = 120
    tool_timeout_sec: Span = 600
    timeout: Span | None = None
    """For a call, in milliseconds."""
    disabled: bool = False
    enabled: bool = True
    enabled_tools: tuple[str, ...] | None = None
    disabled_tools: tuple[str, ...] = ()
    description: str = ""

    @property
    def seconds_for_a_call(self) -> float:
        """Nobody means less than a second, so a small `timeout` is in seconds."""
        if self.timeout is None:
            return self.tool_timeout_sec
        return self.timeout / 1000 if self.timeout >= 1000 else self.timeout

    def named_values(self) -> dict[str, str]:
        """All that may be a token, under names by which `Secrets.learn` can tell."""
        values = {name: str(value) for name, value in self.env.items()} | {"URL_LOGIN": self.url}
        values |= dict(parse_qsl(self.url.partition("?")[2]))
        for name, value in self.headers.items():
            is_login = name.lower() == "authorization"  # "Bearer" and then the token
            values["TOKEN" if is_login else name] = value.rpartition(" ")[2] if is_login else value
        return {name.replace("-", "_"): value for name, value in values.items()}

    def offers(self, tool: str) -> bool:
        listed = self.enabled_tools is None or tool in self.enabled_tools
        return listed and tool not in self.disabled_tools


def read_entry(written: object, origin: str, warn: Callable[[str], None]) -> Entry | None:
    """With its variables filled in. None when it is turned off."""

    def bad(cause: object) -> ConfigError:
        cause = str(cause).replace("`$.", "`")
        return ConfigError(tr("Bad value in {origin}: {cause}.", origin=origin, cause=cause))

    def variable(found: re.Match[str]) -> str:
        name, default = found.groups()
        if name not in os.environ and default is None:
            warn(tr("{name} is not set, but {origin} uses it.", name=name, origin=origin))
            return found[0]
        return os.environ.get(name) or default or ""

    def filled(value: Text) -> str:
        text = value if isinstance(value, str) else json.dumps(value)
        return re.sub(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}", variable, text)

    try:
        table = msgspec.convert(written, dict[str, Any])
        table = {_CODEX_NAMES.get(k, k): v for k, v in table.items() if v is not None}
        entry = msgspec.convert(table, Entry, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise bad(error) from None
    if entry.disabled or not entry.enabled:
        return None
    if unknown := [key for key in table if key not in Entry.__struct_fields__ and table[key]]:
        warn(tr("Not supported, in {path}: {names}", path=origin, names=", ".join(unknown)))
    if bool(entry.command.strip()) == bool(entry.url.strip()):
        raise bad(tr("give either command or url"))
    if re.search(r"[\0-\x1f]", (entry.command + entry.cwd).strip(" ")):
        raise bad(tr("a single backslash made a control character; write the path with /"))
    token = entry.bearer_token_env_var
    headers = entry.headers | ({"Authorization": f"Bearer ${{{token}}}"} if token else {})
    return replace(
        entry,
        command=os.path.expanduser(filled(entry.command).strip()),
        args=tuple(map(filled, entry.args)),
        env={name: filled(value) for name, value in entry.env.items()},
        cwd=os.path.expanduser(filled(entry.cwd).strip()),
        url=filled(entry.url).strip(),
        headers={name.strip(): filled(value).strip() for name, value in headers.items()},
    )


def parse_config(text: str, origin: object) -> dict[str, Any]:
    try:
        return msgspec.convert(json.loads(text), dict[str, Any])
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise ConfigError(tr("{path} does not parse: {cause}.", path=origin, cause=error)) from None


def entries_in(config: Mapping[str, Any]) -> Any:
    """The servers of a whole `.mcp.json`, or of the bare table."""
    for key in ("mcpServers", "mcp_servers", "servers"):
        if key in config:
            return config[key] or {}
    return {name: entry for name, entry in config.items() if name != "$schema"}


def plain(name: str) -> str:
    """A name in the characters that every model's server accepts."""
    spelled = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return spelled if name.isascii() else spelled.strip("_") + checksum(name)


def checksum(name: str) -> str:
    """Tells apart two names that have come to be spelled alike."""
    return f"{crc32(name.encode(errors='replace')):08x}"
