"""Runs command hooks, and reads their answers by Claude Code's JSON and exit codes."""

from __future__ import annotations

import asyncio
import json
import sys
from collections.abc import Callable, Collection, Coroutine, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from finback.core.effects import Action
from finback.core.language import tr
from finback.extensions.hook_config import EVENTS, GUARDS, Hook
from finback.extensions.transcript import Transcript
from finback.host import process
from finback.host.programs import find_program, find_systems
from finback.host.text import decode

MAX_CHARACTERS = 10_000
SECONDS_AT_THE_END = 5
BLOCKS = 2
"""The exit code by which a hook says no."""
_NOT_BLOCKED_BY_EXIT_CODE = (
    "SessionStart",
    "PermissionRequest",
    "Notification",
    "SubagentStart",
    "PreCompact",
    "PostCompact",
    "SessionEnd",
)
_ALSO_KNOWN_AS = {"Agent": "Task", "PowerShell": "Bash"}


class Outcome(Struct):
    """What all the hooks of one event said."""

    blocks: list[str] = []
    context: list[str] = []
    verdicts: dict[str, str] = {}
    """"allow" or "ask", each with its reason."""
    updated_input: dict[str, Any] | None = None
    stop: str = ""


class CommandHooks:
    def __init__(
        self,
        hooks: Mapping[Hook, Collection[str]],
        project: Path,
        facts: Callable[[], dict[str, Any]],
        say: Callable[[str], None],
    ) -> None:
        """Each hook comes with the digests of its scripts, and runs only while they hold.

        `facts` gives the fields that every event carries. `say` tells the user.
        """
        self._hooks, self.project, self._facts, self._say = hooks, project, facts, say
        self.transcript = Transcript()
        self._background: set[asyncio.Task[Any]] = set()

    def listens_to(self, event: str) -> bool:
        return any(hook.event == event for hook in self._hooks)

    async def run(self, event: str, action: Action | None = None, /, **fields: Any) -> Outcome:
        """The matching hooks run together. One that fails blocks nothing, and the user is told."""
        outcome, asked = Outcome(), []
        for hook, matched in self._matching(event, action, fields):
            sent = self._facts() | {"hook_event_name": event} | fields | matched
            sent["transcript_path"] = self.transcript.written()
            if hook.background:
                self.in_background(self._execute(hook, sent))
            else:
                asked.append((hook, sent))
        replies = await asyncio.gather(*(self._execute(hook, sent) for hook, sent in asked))
        for (hook, _), reply in zip(asked, replies, strict=True):
            self._understand(hook, *reply, outcome)
        return outcome

    def _matching(
        self, event: str, action: Action | None, fields: dict[str, Any]
    ) -> list[tuple[Hook, dict[str, str]]]:
        """Each command once, with the matched field spelled as its matcher knows it."""
        key, found = EVENTS[event], {}
        name = str(fields.get(key, ""))
        for hook in self._hooks:
            if hook.event != event or (action and not hook.applies_to(action, self.project)):
                continue
            for spelling in (_ALSO_KNOWN_AS.get(name, name), name):
                if not key or hook.matches(spelling):
                    found[hook.command, hook.args] = hook, {key: spelling} if key else {}
        return list(found.values())

    def in_background(self, work: Coroutine[Any, Any, object]) -> None:
        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(self._background.discard)

    async def close(self) -> None:
        """What still runs in the background gets a few seconds to finish."""
        if tasks := list(self._background):
            await asyncio.wait(tasks, timeout=SECONDS_AT_THE_END)
            tasks += self._background
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        self.transcript.remove()

    async def _execute(self, hook: Hook, sent: dict[str, Any]) -> tuple[int, str, str]:
        root, cwd = str(self.project), Path(sent["cwd"])
        for path, digest in hook.scripts(cwd, self.project).items():
            if digest not in self._hooks[hook]:  # the model may have edited it, in the sandbox
                cause = tr("{path} changed after the start; start finback again", path=path)
                return (BLOCKS if hook.event in GUARDS else 1), "", cause
        line = json.dumps(sent, default=msgspec.to_builtins, ensure_ascii=False) + "\n"
        try:
            done = await process.run(
                _argv(hook, root),
                cwd=cwd,
                env=process.child_environment() | {"CLAUDE_PROJECT_DIR": root},
                stdin=line.encode(errors="replace"),
                timeout=hook.timeout,
            )
        except (OSError, ValueError) as error:
            return 1, "", str(error)
        if done.exit_code is None:
            return 1, "", tr("no answer after {seconds:g} seconds", seconds=hook.timeout)
        return done.exit_code, decode(done.stdout).strip(), decode(done.stderr).strip()

    def _understand(self, hook: Hook, code: int, out: str, err: str, outcome: Outcome) -> None:
        if code == BLOCKS and hook.event not in _NOT_BLOCKED_BY_EXIT_CODE:
            outcome.blocks.append(err[:MAX_CHARACTERS] or f"Blocked by a {hook.event} hook.")
        elif code != 0:
            self._failed(hook, err[-500:] or tr("exit code {code}", code=code))
        if out.startswith("{"):
            self._understand_json(hook, out, outcome)
        elif out and code == 0 and hook.event in ("SessionStart", "UserPromptSubmit"):
            outcome.context.append(out[:MAX_CHARACTERS])

    def _understand_json(self, hook: Hook, out: str, outcome: Outcome) -> None:
        nameless = f"Blocked by a {hook.event} hook."
        try:
            reply = json.loads(out, strict=False)
            specific = dict(reply.get("hookSpecificOutput") or {})
            answer = dict(specific.get("decision") or {})
        except (ValueError, TypeError, RecursionError) as error:
            self._failed(hook, tr("its JSON does not parse: {cause}", cause=error))
            return
        verdict = specific.get("permissionDecision") or answer.get("behavior")
        reason = specific.get("permissionDecisionReason") or answer.get("message")
        reason = str(reason or reply.get("reason") or "")[:MAX_CHARACTERS]
        if verdict == "deny" or reply.get("decision") in ("block", "deny"):
            outcome.blocks.append(reason or nameless)
        elif verdict in ("allow", "ask") or reply.get("decision") == "approve":
            outcome.verdicts[verdict or "allow"] = reason
        if isinstance(updated := specific.get("updatedInput") or answer.get("updatedInput"), dict):
            outcome.updated_input = updated
        if context := specific.get("additionalContext"):
            outcome.context.append(str(context)[:MAX_CHARACTERS])
        if reply.get("continue") is False or answer.get("interrupt"):
            outcome.stop = str(reply.get("stopReason") or reason or nameless)
        if message := reply.get("systemMessage"):
            self._say(str(message)[:MAX_CHARACTERS])

    def _failed(self, hook: Hook, cause: str) -> None:
        self._say(
            tr(
                "The {event} hook `{command}` failed: {cause}",
                event=hook.event,
                command=hook.command[:80],
                cause=cause,
            )
        )


def _argv(hook: Hook, root: str) -> list[str]:
    if hook.args is not None:
        return [word.replace("${CLAUDE_PROJECT_DIR}", root) for word in (hook.command, *hook.args)]
    project = [Path(root)]
    bash = find_program("bash", outside=project) or find_systems("bash") or find_systems("sh")
    if sys.platform == "win32":  # the bash on PATH is often WSL's, so use the one that git brings
        git = find_program("git", outside=project)
        bash = git and find_program("bash", search=[str(Path(git).parent.parent / "bin")])
    if bash and hook.shell == "bash":
        return [bash, "-c", hook.command]
    # Left alone, PowerShell turns a program's exit code 2 into 1.
    script = (
        f"{hook.command}\nif (-not $?) {{ if ($LASTEXITCODE) {{ exit $LASTEXITCODE }}; exit 1 }}"
    )
    return [find_program("pwsh", outside=project) or "powershell", "-NoProfile", "-Command", script]
