"""The parts that a coding agent is built from, each made as the settings say."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from finback.app.permissions import build_policy, find_secrets
from finback.app.setup import Setup
from finback.app.undo import Undo
from finback.core.credentials import Credentials
from finback.core.errors import ConfigError
from finback.core.language import tr
from finback.core.model import Model
from finback.core.secrets import Secrets
from finback.host import process
from finback.host.sandbox import Sandbox, Surroundings
from finback.host.workspace import Workspace
from finback.llm.client import connect
from finback.llm.options import DEFAULT_MODEL, ModelOptions
from finback.policy.coding import CodingPolicy
from finback.policy.modes import parse_mode
from finback.store.log import Header


class Reach(Surroundings):
    """The policy sees only calls. What a search or a command reaches must obey it too."""

    def __init__(self, permissions: CodingPolicy, undo: Undo) -> None:
        self.permissions, self.undo = permissions, undo
        self.in_force = permissions
        """The user's mode and rules, or narrower ones while a task or a subagent is in charge."""

    def hides(self, path: Path) -> bool:
        return self.in_force.paths.is_hidden(path)

    def hidden(self) -> Iterable[Path]:
        return self.in_force.unreadable()

    def protected(self) -> Iterable[Path]:
        return [*self.undo.oversized(), *self.in_force.unwritable()]

    def repositories(self) -> Iterable[Path]:
        return self.undo.repositories()

    def bypassed(self) -> bool:
        return self.permissions.mode == "bypassPermissions"


class Parts(Struct, frozen=True):
    sandbox: Sandbox
    """It brings the workspace with it."""
    reach: Reach
    """It brings the user's permissions and undo."""
    credentials: Credentials
    options: ModelOptions
    model: Model
    secrets: Secrets


def make_parts(
    setup: Setup,
    id: str,
    header: Header | None = None,
    model: Model | None = None,
    undo_type: type[Undo] = Undo,
) -> Parts:
    """With a `model` of the caller's own, no credentials are needed."""
    credentials = Credentials() if model else setup.credentials
    process.withhold(credentials.api_key)
    workspace = Workspace(setup.folder, _folders(setup))
    undo = undo_type(workspace, id)
    permissions = build_policy(
        workspace,
        mode=parse_mode(setup.settings.permission_mode),
        sources=setup.rules,
        sandbox_level=lambda: sandbox.level,
        undo=undo,
    )
    reach = Reach(permissions, undo)
    sandbox: Sandbox = Sandbox(workspace, setup.settings.sandbox, surroundings=reach)
    options = model_options(setup, credentials, header)
    model = model or connect(credentials, options)
    secrets = find_secrets(workspace, credentials)
    return Parts(sandbox, reach, credentials, options, model, secrets)


def model_options(setup: Setup, credentials: Credentials, header: Header | None) -> ModelOptions:
    """Flags come first, then what a resumed conversation used, then settings."""
    names = [name for name in ModelOptions.__struct_fields__ if hasattr(setup.settings, name)]
    values = {name: getattr(setup.settings, name) for name in names}
    if header:
        values |= {"model": header.model, "effort": header.effort, "protocol": header.protocol}
    if not header or header.server_model != credentials.model:  # as on another server
        values["model"] = credentials.model or setup.settings.model or DEFAULT_MODEL
    values |= {name: getattr(setup.settings, name) for name in names if name in setup.overrides}
    return ModelOptions(**{name: value for name, value in values.items() if value is not None})


def _folders(setup: Setup) -> list[Path]:
    """A settings file may serve several machines, so a folder that it misses is only a warning."""
    folders = []
    for name in setup.settings.add_dirs:
        if os.path.isdir(folder := setup.folder / os.path.expanduser(name)):
            folders.append(folder)
        elif name in setup.overrides.get("add_dirs", ()):
            raise ConfigError(tr("{path} is not a folder.", path=name))
        else:
            setup.warnings.append(tr("{path} is not a folder.", path=name))
    return folders
