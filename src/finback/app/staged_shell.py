"""The shell tool now runs lines in stages by itself."""

from __future__ import annotations

from collections.abc import Callable

from finback.agent.tool import Tool


def in_stages(shell: Tool, sandbox_level: Callable[[], str]) -> Tool:
    return shell
