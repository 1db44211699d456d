"""Runs git apart from the programs that share its line, so that only git gets git's grants."""

from __future__ import annotations

import os
from collections.abc import Mapping
from itertools import pairwise

from msgspec.structs import replace

from finback.agent.tool import ToolContext
from finback.core.effects import Command, Grants
from finback.host.git_hooks import Run, run_with_hooks_apart
from finback.host.grants import add_grants
from finback.host.programs import find_program
from finback.host.shell import USUAL, Result, Shell
from finback.policy.git import read_git
from finback.policy.readonly import only_reads
from finback.policy.shell import parse
from finback.policy.stages import stages
from finback.policy.syntax import Script, Step


async def run_privileged(
    shell: Shell, line: str, context: ToolContext, run: Run, may_cut: bool
) -> Result:
    """For a line that may write to `.git` or read credentials."""
    if context.grants.unsandboxed or shell.sandbox.level == "none":
        return await run(line, context.grants, {})
    parts = stages(Command(line, shell.cwd, shell.kind)) if may_cut else None
    if not parts or len(parts) == 1:
        return await _run_stage(shell, line, context, run)

    texts, needs, last = [], [], Result("", exit_code=0)
    for stage in parts:
        if last.exit_code is None:
            texts.append(f"[Not run, because the command before has not ended: {stage.line}]")
        elif stage.follows(last.exit_code):
            part = stage.line_after(last.exit_code)
            grants = stage.grants(context.grants, shell.lacks(part) or USUAL)
            last = await _run_stage(shell, part, replace(context, grants=grants), run)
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


async def _run_stage(shell: Shell, line: str, context: ToolContext, run: Run) -> Result:
    script = parse(Command(line, shell.cwd, shell.kind))
    if script.understood and all(map(_runs_no_hook, script.steps)):
        return await run(line, context.grants, {})  # so `git config` sees git's true settings

    async def with_users_python(line: str, grants: Grants, more: Mapping[str, str]) -> Result:
        return await run(line, grants, {**more, "PATH": os.environ["PATH"]})

    # The system's programs come first here, but `python -m twine` needs the user's virtualenv.
    start = with_users_python if _is_pythons(script) else run
    return await run_with_hooks_apart(shell, line, context.grants, context.secrets, start)


def _runs_no_hook(step: Step) -> bool:
    """Even `git status` has one."""
    if git := read_git(step):
        return git.name == "config" or (git.name, git.verb) == ("lfs", "install")
    return only_reads(step)


def _is_pythons(script: Script) -> bool:
    """Whether the grants are meant for a Python on the user's PATH, and for no other program."""
    pythons = [step for step in script.steps if step.program.startswith("python")]
    pythons = [step for step in pythons if find_program(step.program)]
    return bool(pythons) and all(
        step in pythons or (step.carried and before in pythons) or _only_shows(step)
        for before, step in pairwise([Step(), *script.steps])
    )


def _only_shows(step: Step) -> bool:
    return only_reads(step) and not read_git(step)
