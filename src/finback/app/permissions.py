"""Wires the policy and the secrets to one workspace."""

from __future__ import annotations

import os
from collections.abc import Callable

from finback.core.credentials import Credentials
from finback.core.secrets import Secrets
from finback.host import places
from finback.host.workspace import Workspace
from finback.policy.coding import CodingPolicy
from finback.policy.dotenvs import Dotenvs
from finback.policy.modes import Mode
from finback.policy.paths import Undo
from finback.policy.rulebook import Rulebook
from finback.policy.rules import RuleSource


def build_policy(
    workspace: Workspace,
    *,
    mode: Mode,
    sources: list[RuleSource],
    sandbox_level: Callable[[], str],
    undo: Undo,
) -> CodingPolicy:
    """`sandbox_level` gives "bubblewrap", "landlock", "seatbelt" or "none"."""
    return CodingPolicy(workspace, mode, Rulebook(workspace.root, sources), sandbox_level, undo)


def find_secrets(workspace: Workspace, credentials: Credentials) -> Secrets:
    above = [folder / ".env" for folder in workspace.root.parents]
    secrets = Secrets(Dotenvs(workspace.folders, [*above, places.key_file()]))
    secrets.learn(os.environ)
    secrets.add("DEEPSEEK_API_KEY" if credentials.deepseek else "LLM_API_KEY", credentials.api_key)
    return secrets
