"""The built-in tools. Each is imported when it is first named.

todos is the smallest. files declares the five file tools: paths finds the file, and read, change
(with diff) and find do the work. bash, staged and job are the shell. web and weather go
through service. more reaches the tools that are not in the model's list.
spellings forgives habits.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from finback.tools.arithmetic import calculator as calculator
    from finback.tools.bash import shell_tools as shell_tools
    from finback.tools.clock import get_time as get_time
    from finback.tools.files import file_tools as file_tools
    from finback.tools.todos import todo_write as todo_write
    from finback.tools.weather import get_weather as get_weather
    from finback.tools.weather import weather_tool as weather_tool
    from finback.tools.web import web_fetch as web_fetch
    from finback.tools.web import web_search as web_search
    from finback.tools.web import web_tools as web_tools

_MODULES = {
    "calculator": "arithmetic",
    "file_tools": "files",
    "get_time": "clock",
    "get_weather": "weather",
    "shell_tools": "bash",
    "todo_write": "todos",
    "weather_tool": "weather",
    "web_fetch": "web",
    "web_search": "web",
    "web_tools": "web",
}


def __dir__() -> list[str]:
    return list(_MODULES)


if not TYPE_CHECKING:  # so that a type checker sees a misspelt name
    __all__ = __dir__()

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
