"""Running git's hooks apart from git, so that they never get the credentials meant for it.

A hook often runs the project's scripts, which the model can write. So git is pointed at a folder
of stand-ins. Each leaves a request there and waits, and we run the real hook in a shell of its own.
"""

from __future__ import annotations

import asyncio
import os
import re
import shlex
import shutil
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

from msgspec.structs import replace

from finback.core.effects import Grants
from finback.core.errors import ToolError
from finback.core.secrets import Secrets
from finback.host import places
from finback.host.grants import covers, is_gits, reaches_credentials
from finback.host.process import make_scratch
from finback.host.shell import Result, Shell

Run = Callable[[str, Grants, Mapping[str, str]], Awaitable[Result]]
"""Runs a line, with its grants and with variables for it alone."""

_HOOKS = """applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit
    prepare-commit-msg commit-msg post-commit pre-rebase post-checkout post-merge pre-push
    reference-transaction pre-auto-gc post-rewrite sendemail-validate post-index-change"""
_STAND_IN = r"""#!/usr/bin/env bash
name=${0##*/} request=${0%/*}/$$-$RANDOM
GIT_CONFIG_PARAMETERS=${GIT_CONFIG_PARAMETERS#"$FINBACK_GIT_SETTINGS"}
GIT_CONFIG_PARAMETERS=${GIT_CONFIG_PARAMETERS# }
hook=$(git rev-parse --git-path "hooks/$name") || exit
if [ ! -x "$hook" ]; then
  # Git asks for these two at every ref and every write of the index, which would add up.
  case $FINBACK_REPOSITORIES:$name in one:reference-transaction | one:post-index-change)
    rm -f "$0"
  esac
  exit 0
fi
# The hook that Git LFS installs needs the credentials, and runs nothing of the project's.
body=$(grep -vE '^(#|command -v git-lfs )' "$hook")
[ "$body" = "git lfs $name \"\$@\"" ] && exec git lfs "$name" "$@"
cat > "$request.input" && : > "$request.output" && exec 3< "$request.output" || exit
{
  printf 'output=%q\n' "$request.output"
  echo 'users=$PATH'; export -p; printf 'PATH=$users:$PATH; cd %q && ' "$PWD"
  printf '%q ' "$hook" "$@"; printf '< %q > >(cat >> "$output") 2>&1\n' "$request.input"
  # `cat` gets a moment to finish. The end is shown again here, to explain a refusal.
  echo 'code=$?; for _ in {1..50}; do kill -0 $! 2> /dev/null && sleep 0.01 || break; done'
  echo 'tail -c 20000 "$output"; exit $code'
} > "$request" && mv "$request" "$request.sh" || exit
until [ -s "$request.code" ]; do cat <&3 >&2; [ -e "$request.input" ] && sleep 0.02 || exit; done
cat <&3 >&2; exit "$(cat "$request.code")"
"""
_NO_BARE_REPOSITORY = "'safe.bareRepository=explicit'"
"""Any folder can be dressed as one, with a config that nothing protects."""
_ELSEWHERE = r"\b(cd|pushd|submodule|clone)\b|\s-C|--recurse|--git-dir"
"""In a line that may work on more than one repository."""
_serving: set[asyncio.Task[None]] = set()
"""Asyncio itself would let go of the tasks that serve background jobs."""


async def run_with_hooks_apart(
    shell: Shell, line: str, grants: Grants, secrets: Secrets, run: Run
) -> Result:
    """A hook gets the line's grants, less the credentials and what leads to them."""
    if not reaches_credentials(grants):
        return await run(line, grants, {})
    relay = _Relay(shell, line, grants, secrets)
    if not os.access(relay.folder / "stand-in", os.X_OK):  # git would skip every hook
        shell.needs[line] = Grants(unsandboxed=True)
        raise ToolError("Not run: hooks cannot be sandboxed here. Send the same line again to ask.")
    hooks_path = str(relay.folder).replace("'", "'\\''")
    settings = f"'core.hooksPath={hooks_path}' {_NO_BARE_REPOSITORY}"
    _serving.add(task := asyncio.create_task(relay.serve()))
    task.add_done_callback(_serving.discard)
    try:
        relay.result = await run(
            line,
            replace(grants, write=(*grants.write, relay.folder)),
            {
                "GIT_CONFIG_PARAMETERS": settings,
                "FINBACK_GIT_SETTINGS": settings,
                "FINBACK_REPOSITORIES": "many" if re.search(_ELSEWHERE, line) else "one",
            },
        )
        return relay.result
    finally:
        if not (relay.result and relay.result.job):
            task.cancel()
            await asyncio.wait([task])


class _Relay:
    def __init__(self, shell: Shell, line: str, grants: Grants, secrets: Secrets) -> None:
        self._shell, self._line, self._grants, self._secrets = shell, line, grants, secrets
        self.result: Result | None = None
        self._hook_lacked_gits_grants = False
        # Not under /tmp, which may forbid running programs: git would then skip every hook.
        self.folder = make_scratch(places.cache_dir() / f"hooks-{os.urandom(8).hex()}")
        (self.folder / "stand-in").write_text(_STAND_IN)
        (self.folder / "stand-in").chmod(0o700)
        for name in _HOOKS.split():
            (self.folder / name).symlink_to("stand-in")

    async def serve(self) -> None:
        """For as long as the line runs, in the background too."""
        try:
            while not self.result or (self.result.job and self.result.job.running):
                for request in self.folder.glob("*.sh"):
                    code = await self._run_hook(request)
                    request.unlink()
                    request.with_suffix(".code").write_text(str(code))
                await asyncio.sleep(0.5 if self.result else 0.02)
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)
            if self._hook_lacked_gits_grants:  # it gets them only where there is no sandbox
                self._shell.needs[self._line] = Grants(unsandboxed=True)

    async def _run_hook(self, request: Path) -> int | None:
        """Closing its shell ends whatever it left running, before git goes on."""
        grants, line = self._grants, f". {shlex.quote(str(request))}"
        output = request.with_suffix(".output")
        files = (output, *(path for path in grants.write if not is_gits(path)))
        fewer = Grants(git=grants.git, network=grants.network, read=(self.folder,), write=files)
        shell = Shell(self._shell.workspace, self._shell.sandbox, "bash")
        try:
            result = await shell.run(line, grants=fewer, secrets=self._secrets)
        except ToolError as error:
            output.write_text(f"{error}\n", "utf-8")
            return 1
        finally:
            await shell.close()
        if lacked := shell.lacks(line):
            self._hook_lacked_gits_grants |= covers(grants, lacked)
        return result.exit_code
