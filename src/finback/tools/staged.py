"""Runs git apart from the programs that share its line, so that only git gets git's grants."""

from __future__ import annotations

from msgspec.structs import replace

from finback.agent.tool import ToolContext
from finback.core.effects import Command
from finback.host.git_hooks import Run, run_with_hooks_apart
from finback.host.grants import add_grants
from finback.host.shell import USUAL, Result, Shell
from finback.policy.stages import stages


async def run_privileged(
    shell: Shell, line: str, context: ToolContext, run: Run, may_cut: bool
) -> Result:
    """For a line that may write to `.git` or read credentials."""
    if context.grants.unsandboxed or shell.sandbox.level == "none":
        return await run(line, context.grants, {})
    parts = stages(Command(line, shell.cwd, shell.kind)) if may_cut else None
    if not parts or len(parts) == 1:
        return await run_with_hooks_apart(shell, line, context.grants, context.secrets, run)

    texts, needs, last = [], [], Result("", exit_code=0)
    for stage in parts:
        if last.exit_code is None:
            texts.append(f"[Not run, because the command before has not ended: {stage.line}]")
        elif stage.follows(last.exit_code):
            part = stage.line_after(last.exit_code)
            grants = stage.grants(context.grants, shell.lacks(part) or USUAL)
            last = await run_with_hooks_apart(shell, part, grants, context.secrets, run)
            texts.append(last.text.rstrip("\n"))
            refused = shell.lacks(part) or USUAL
            if not stage.privileged and (refused.git or refused.credentials):
                texts.append("[To ask for that, run this program without the git command]")
            else:
                needs.append(refused)
            if stage.ends_the_line(last.exit_code):
                break
    shell.needs[line] = add_grants(needs)
    return replace(last, text="\n".join(filter(None, texts)))
