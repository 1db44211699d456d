"""Runs git apart from the programs that share its line, so that only git gets git's grants."""

from __future__ import annotations

import functools

from msgspec.structs import replace

from finback.agent.tool import ToolContext
from finback.core.effects import Command, Grants
from finback.host.git_hooks import Run, run_with_hooks_apart
from finback.host.grants import add_grants, reaches_credentials
from finback.host.shell import Result, Shell
from finback.policy.stages import stages


async def run_in_stages(
    shell: Shell, line: str, context: ToolContext, run: Run, background: bool
) -> Result:
    """For a line that may write to `.git` or read credentials."""
    run = functools.partial(run, background=background)
    if shell.sandbox.level == "none":
        return await run(line, grants=context.grants)

    async def run_stage(part: str, grants: Grants) -> Result:
        if reaches_credentials(grants):
            return await run_with_hooks_apart(shell, part, grants, context.secrets, run)
        return await run(part, grants=grants)

    parts = [] if background else stages(Command(line, shell.cwd, shell.kind)) or []
    if len(parts) < 2:
        return await run_stage(line, context.grants)

    texts, needs, last = [], [], Result("", exit_code=0)
    for stage in parts:
        if last.exit_code is None:
            texts.append(f"[Not run, because the command before has not ended: {stage.line}]")
        elif stage.follows(last.exit_code):
            part = stage.line_after(last.exit_code)
            last = await run_stage(
                part, stage.grants(context.grants, shell.lacks(part) or Grants())
            )
            texts.append(last.text.rstrip("\n"))
            refused = shell.lacks(part) or Grants()
            if not stage.privileged and (refused.git or refused.credentials):
                texts.append("[To ask for that, run this program without the git command]")
            else:
                needs.append(refused)
            if stage.ends_the_line(last.exit_code):
                break
    shell.needs[line] = add_grants(needs)
    return replace(last, text="\n".join(filter(None, texts)))
