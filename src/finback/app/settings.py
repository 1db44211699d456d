"""What a user can set, and how one settings file is read."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta, Struct

from finback.core.errors import ConfigError
from finback.core.language import tr
from finback.core.model import Effort, WireProtocol
from finback.host.text import read_text
from finback.policy.modes import parse_mode

Positive = Annotated[float, Meta(gt=0, le=1e9)]


class Permissions(Struct, frozen=True):
    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()


class Settings(Struct, frozen=True, kw_only=True):
    """The keys of `settings.toml`. Most are also flags."""

    model: str | None = None
    effort: Effort = "high"
    protocol: WireProtocol = "chat"
    max_tokens: int | None = None
    first_token_timeout: Positive | None = None
    stall_timeout: Positive | None = None
    retries: int | None = None
    models: dict[str, dict[str, Any]] = {}

    permission_mode: str = "auto"
    sandbox: Literal["auto", "bubblewrap", "landlock", "seatbelt", "none"] = "auto"
    add_dirs: tuple[str, ...] = ()

    tools: tuple[str, ...] | None = None
    system_prompt: str | None = None
    append_system_prompt: str = ""

    max_turns: Annotated[int, Meta(gt=0)] | None = None
    timeout: Positive | None = None
    max_budget_usd: Positive | None = None
    until: Annotated[str, Meta(pattern=r"\S")] | None = None
    attempts: Annotated[int, Meta(ge=1, le=32)] = 1

    language: Literal["auto", "en", "zh"] = "auto"
    currency: Literal["auto", "usd", "cny"] = "auto"
    theme: Literal["auto", "dark", "light"] = "auto"
    telemetry: Literal["off", "on", "content"] = "off"

    def __post_init__(self) -> None:
        parse_mode(self.permission_mode)


class SettingsFile(Struct, kw_only=True):
    """One file, ours or Claude Code's. Rules, hooks and servers add up across files."""

    path: Path
    text: str
    values: dict[str, Any]
    permissions: Permissions
    hooks: dict[str, Any]
    mcp_servers: dict[str, Any]
    unsupported: list[str]
    hooks_off: bool | None = None
    """Claude Code's `disableAllHooks`, if the file has it."""
    servers_off: tuple[str, ...] = ()

    @property
    def only_restricts(self) -> bool:
        """Hooks may be the user's guards, so turning them off is no restriction."""
        adds = self.values or self.permissions.allow or self.hooks or self.mcp_servers
        return not adds and self.hooks_off is None


def read_table(path: Path) -> tuple[str, dict[str, Any]]:
    """The text of a TOML or JSON file, and what it holds."""
    text = read_text(path)
    if path.suffix == ".toml":
        from tomllib import loads
    else:
        from json import loads
    try:
        table = loads(text) if text.strip() else {}
        msgspec.json.encode(table)  # refuses half of a surrogate pair, which JSON can spell
    except (ValueError, RecursionError) as error:
        cause = str(error)
        if "\\" in cause or "hex" in cause:  # a bad escape, such as the `\U` of `C:\Users`
            cause += tr("; write a Windows path with / or \\\\")
        raise ConfigError(tr("{path} does not parse: {cause}.", path=path, cause=cause)) from None
    return text, checked(table, dict[str, Any], path)


def read_settings(path: Path) -> SettingsFile:
    text, table = read_table(path)
    table.pop("$schema", None)
    permissions = checked(table.pop("permissions", {}), dict[str, Any], path, "permissions")
    hooks = checked(table.pop("hooks", {}), dict[str, Any], path, "hooks")
    hooks_off = checked(table.pop("disableAllHooks", None), bool | None, path, "disableAllHooks")
    key = "disabledMcpjsonServers"
    servers_off = checked(table.pop(key, ()), tuple[str, ...], path, key)
    if path.suffix == ".toml":
        servers = checked(table.pop("mcp_servers", {}), dict[str, Any], path, "mcp_servers")
        values = {key: table.pop(key) for key in Settings.__struct_fields__ if key in table}
    else:
        servers = {}
        ours = {"defaultMode": "permission_mode", "additionalDirectories": "add_dirs"}
        values = {ours[key]: permissions.pop(key) for key in ours if key in permissions}
    for folder in checked(values, Settings, path).add_dirs:
        check_path(folder, path)
    unknown = [
        f"permissions.{key}" for key in permissions if key not in Permissions.__struct_fields__
    ]
    return SettingsFile(
        path=path,
        text=text,
        values=values,
        permissions=checked(permissions, Permissions, path, "permissions"),
        hooks=hooks,
        mcp_servers=servers,
        unsupported=[*table, *unknown],
        hooks_off=hooks_off,
        servers_off=servers_off,
    )


def checked(value: Any, kind: Any, origin: object, key: str = "") -> Any:
    """`value` as `kind`, or an error that names the file and the key."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except (msgspec.ValidationError, ConfigError) as error:
        cause = str(error).replace("`$.", "`").rstrip(".")
        cause = f"{key}: {cause}" if key else cause
        if kind is Settings and (name := re.search(r"at `(\w+)`$", cause)):
            cause = _what_it_takes(name[1]) or cause
        raise ConfigError(
            tr("Bad value in {origin}: {cause}.", origin=origin, cause=cause)
        ) from None


def _what_it_takes(name: str) -> str | None:
    """In the user's words, for the settings whose faults msgspec tells in a programmer's."""
    hint = get_type_hints(Settings, include_extras=True)[name]
    if get_origin(hint) is Literal:
        return tr("{name} must be one of {choices}", name=name, choices=", ".join(get_args(hint)))
    if hint == Positive | None:
        return tr("{name} must be a number above 0, up to a billion", name=name)
    return {
        "max_turns": tr("max_turns must be a whole number above 0"),
        "attempts": tr("attempts must be a whole number from 1 to 32"),
        "until": tr("until must be a command"),
    }.get(name)


def check_path(text: str, origin: object) -> None:
    """In JSON and TOML, the `\\t` of `C:\\tools` is a tab."""
    if any(character < " " for character in text):
        letters = {"\t": "t", "\n": "n", "\r": "r", "\b": "b", "\f": "f", "\\": ""}
        spelling = text.translate({ord(c): "/" + letter for c, letter in letters.items()})
        raise ConfigError(
            tr(
                "A path in {origin} holds a control character, made by a single backslash; "
                "write it as {spelling}.",
                origin=origin,
                spelling=spelling,
            )
        )
