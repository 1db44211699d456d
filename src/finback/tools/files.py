"""The five file tools as the model sees them. The work is imported when it is first needed."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from finback.agent.tool import Arguments, Tool, ToolContext, ToolOutput, tool
from finback.core.effects import Diff, Effects
from finback.core.errors import ConfigError
from finback.core.language import tr
from finback.host.workspace import Workspace
from finback.tools.paths import Files
from finback.tools.spellings import lenient


def file_tools(
    folder: str | Path | Workspace, locate: Callable[[str], Path] | None = None
) -> list[Tool]:
    """`read`, `write`, `edit`, `grep` and `glob`, which refuse paths outside `folder`.

    The list remembers which files its model has seen, so make one for each agent.
    `locate` resolves a path as a sandbox does, whose commands have a `/tmp` of their own.
    """
    workspace = folder if isinstance(folder, Workspace) else Workspace(folder)
    if not workspace.root.is_dir():
        raise ConfigError(tr("{path} is not a folder.", path=workspace.root))
    files = Files(workspace, locate or workspace.resolve)
    by_file = [_read_tool(files), _write_tool(files), _edit_tool(files)]
    return [*map(lenient, by_file), *_search_tools(files)]


def _reading(path: Path) -> Effects:
    return Effects(read_only=True, reads=(path,))


def _writing(files: Files, path: Path) -> Effects:
    """The sandbox's scratch space is neither asked about nor undone."""
    return Effects(writes=() if files.workspace.is_temp(path) else (path,))


def _read_tool(files: Files) -> Tool:
    @tool(effects=lambda arguments: _reading(files.locate(arguments["file_path"])))
    async def read(
        file_path: str, offset: int | None = None, limit: int | None = None, *, context: ToolContext
    ) -> ToolOutput:
        """Read a text file, image or folder. offset is the first line, from 1."""
        from finback.tools.read import read_path

        with files.reading(files.locate(file_path), context.grants) as path:
            return await read_path(files, path, offset, limit, context.secrets)

    return read


def _write_tool(files: Files) -> Tool:
    def target(file_path: str) -> Path:
        return files.locate(file_path, exists=False)

    def preview(arguments: Arguments, context: ToolContext) -> Diff | None:
        from finback.tools.change import Write, preview

        call = Write(**arguments)
        return preview(call, target(call.file_path), files, context)

    @tool(effects=lambda given: _writing(files, target(given["file_path"])), preview=preview)
    async def write(file_path: str, content: str, *, context: ToolContext) -> ToolOutput:
        """Create a file, or replace one you have read."""
        from finback.tools.change import Write, apply

        with files.writing(target(file_path), context.grants) as path:
            return await apply(Write(file_path, content), path, files, context)

    return write


def _edit_tool(files: Files) -> Tool:
    def preview(arguments: Arguments, context: ToolContext) -> Diff | None:
        from finback.tools.change import Edit, preview

        call = Edit(**arguments)
        return preview(call, files.locate(call.file_path), files, context)

    @tool(effects=lambda given: _writing(files, files.locate(given["file_path"])), preview=preview)
    async def edit(
        file_path: str,
        old_string: str,
        new_string: str,
        replace_all: bool = False,
        *,
        context: ToolContext,
    ) -> ToolOutput:
        """Replace old_string, which must occur once unless replace_all."""
        from finback.tools.change import Edit, apply

        call = Edit(file_path, old_string, new_string, replace_all)
        with files.writing(files.locate(file_path), context.grants) as path:
            return await apply(call, path, files, context)

    return edit


def _search_tools(files: Files) -> list[Tool]:
    @tool(effects=lambda arguments: _reading(files.locate(arguments["path"] or ".")))
    async def grep(
        pattern: str, path: str | None = None, include: str | None = None, *, context: ToolContext
    ) -> str:
        """Search file contents by regex. include is a glob."""
        from finback.tools.find import find_lines

        with files.reading(files.locate(path or "."), context.grants) as root:
            return await find_lines(files.workspace, root, pattern, include or "", context.secrets)

    @tool(effects=lambda arguments: _reading(files.split_glob(**arguments)[0]))
    async def glob(pattern: str, path: str | None = None, *, context: ToolContext) -> str:
        """Find files by name, e.g. src/**/*.ts."""
        from finback.tools.find import find_files

        folder, rest = files.split_glob(pattern, path)
        with files.reading(folder, context.grants) as root:
            return await find_files(files.workspace, root, rest)

    return [grep, glob]
