"""The shell tool: `bash`, or `pwsh` on Windows."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from finback.agent.hooks import TurnHooks
from finback.agent.tool import Arguments, Tool, ToolContext, ToolOutput, tool
from finback.core.effects import Action, Command, Effects, Grants
from finback.core.errors import ToolError
from finback.host.sandbox import Sandbox
from finback.host.shell import Result, Shell
from finback.host.workspace import Workspace
from finback.tools.job import DEFAULT_TIMEOUT, job_tool, live, to_output
from finback.tools.spellings import lenient


def shell_tools(where: Path | str | Shell) -> list[Tool]:
    """The shell tool and `job`, for a shell or for a folder to make a sandboxed one in."""
    if not isinstance(where, Shell):
        workspace = Workspace(where)
        where = Shell(workspace, Sandbox(workspace))
    return [lenient(shell_tool(where)), lenient(job_tool(where))]


def shell_tool(shell: Shell) -> Tool:
    def effects(arguments: Arguments) -> Effects:
        from finback.policy.shell import is_read_only

        line = arguments["command"]
        command = Command(line, shell.cwd, shell.kind, shell.lacks(line))
        return Effects(read_only=is_read_only(command), command=command)

    @tool(
        name=shell.kind,
        description=f"Run a {'bash' if shell.kind == 'bash' else 'PowerShell'} command. "
        "cd and export persist; no stdin. "
        f"After timeout seconds (default {DEFAULT_TIMEOUT}) it continues as a job.",
        effects=effects,
    )
    async def run(
        context: ToolContext,
        command: str,
        timeout: float = DEFAULT_TIMEOUT,
        run_in_background: bool = False,
    ) -> ToolOutput:
        if context.secrets.unmask(command) != command:  # it could overwrite the real value
            raise ToolError("Not run: [secret:...] is a mask, not the value. Use the variable.")

        async def run_line(line: str, grants: Grants, variables: Mapping[str, str]) -> Result:
            return await shell.run(
                line,
                timeout=timeout if timeout > 0 else DEFAULT_TIMEOUT,
                grants=grants,
                secrets=context.secrets,
                on_output=live(context),
                background=run_in_background,
                variables=variables,
            )

        folder, grants = shell.cwd, context.grants
        if grants.git or grants.credentials:
            from finback.tools.staged import run_privileged

            result = await run_privileged(shell, command, context, run_line, not run_in_background)
        else:
            result = await run_line(command, grants, {})
        output = to_output(result)
        if shell.cwd in (folder, shell.workspace.root):
            return output
        place = shell.workspace.show(shell.cwd)
        moved = f"[Now in {place}. Other tools' paths still start at the workspace.]"
        return replace(output, text=f"{output.text}\n{moved}")

    return replace(run, validate=lambda sent: run.validate(_with_workdir(shell, sent)))


def _with_workdir(shell: Shell, sent: Arguments) -> Arguments:
    """Other harnesses take a `workdir`. As a `cd` in the line, the policy and the user see it."""
    name, line = sent.get("workdir"), sent.get("command")
    if not (isinstance(name, str) and isinstance(line, str)):
        return sent
    if name and (folder := shell.sandbox.locate(name)) != shell.cwd:
        from finback.host.dialects import quote_for_powershell

        line = (
            f"cd {shlex.quote(str(folder))} || exit\n{line}"
            if shell.kind == "bash"
            else f"Set-Location -LiteralPath {quote_for_powershell(folder)} -EA Stop\n{line}"
        )
    return sent | {"command": line, "workdir": None}


class NewRepositories(TurnHooks):
    """Put it before undo among the hooks, so that it runs after undo has seen what a call made."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    async def after_call(self, action: Action, output: ToolOutput) -> ToolOutput:
        if action.effects.read_only or not (action.effects.command or action.tool == "job"):
            return output
        notes = [f"[{note}]" for note in self._sandbox.open().check_new_repositories()]
        return replace(output, text="\n".join([output.text, *notes])) if notes else output
