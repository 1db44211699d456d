"""An agent at work in a copy of the workspace, under the policy of the original's agent."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from finback.app.coding import CodingAgent
from finback.app.parts import Parts, Reach
from finback.app.undo import Undo
from finback.core.effects import Action, Approver, Decision, Effects, Grants
from finback.core.errors import ConfigError
from finback.core.language import tr
from finback.core.messages import UserMessage, note
from finback.core.threads import in_thread
from finback.host.copies import Copies
from finback.host.leaks import leak
from finback.host.patches import Difference, summary
from finback.host.sandbox import Sandbox
from finback.host.snapshots.diffs import FileDiff
from finback.host.snapshots.disposable import is_disposable
from finback.host.workspace import Workspace, moved, within
from finback.policy.coding import CodingPolicy
from finback.policy.dotenvs import Dotenvs
from finback.store.log import new_id

Changes = Callable[[], list[Difference]]


class CopyAgent(CodingAgent):
    """It has the parent's prompt, tools and model client, and can change nothing but `root`."""

    def __init__(
        self,
        parent: CodingAgent,
        root: Path,
        copies: Copies,
        *,
        id: str | None = None,
        approve: Approver | None = None,
        changes: Changes = list,
    ) -> None:
        """`changes` gives the files for the receipt. Without it, the receipt lists none."""
        id = id or new_id()
        original = parent.workspace.root
        workspace = Workspace(root, copy_of=original)
        others = [*parent.workspace.folders[1:], *parent.workspace.readable]
        others += [parent.workspace.scratch / name for name in ("tmp", "out")]
        workspace.readable.append(copies.borrowed)
        workspace.readable += [path for path in others if not within(path, [original])]
        reach = CopyReach(parent.reach, NoUndo(workspace, id, changes=changes))
        parts = Parts(
            sandbox=Sandbox(workspace, parent.sandbox.level, original, surroundings=reach),
            reach=reach,
            credentials=parent.credentials,
            options=parent.options,
            model=parent.model,
            secrets=parent.secrets,
        )
        super().__init__(
            parent.setup,
            id=id,
            header=parent.header,
            approve=approve,
            ask_user=parent.ask_user,
            parts=parts,
        )
        self.tools |= {name: tool for name, tool in parent.tools.items() if name.startswith("web_")}
        self._dotenvs = Dotenvs([root], [])
        self.secrets.sources.append(self._dotenvs)

    async def close(self) -> None:
        await super().close()
        if self._dotenvs in self.secrets.sources:
            self.secrets.sources.remove(self._dotenvs)

    def judge(self, permissions: CodingPolicy) -> CopyPolicy:
        return CopyPolicy(permissions, self.workspace)


class CopyReach(Reach):
    """The rules name the original's paths, and hold for the copy's as well."""

    def __init__(self, parent: Reach, undo: Undo) -> None:
        super().__init__(parent.in_force, undo)
        self._parent = parent
        self._root, self._original = undo.workspace.root, parent.undo.workspace.root

    def hides(self, path: Path) -> bool:
        return super().hides(moved(path, self._root, self._original))

    def hidden(self) -> list[Path]:
        return self._in_both(super().hidden())

    def protected(self) -> list[Path]:
        return self._in_both([*self._parent.undo.oversized(), *self.in_force.unwritable()])

    def _in_both(self, paths: Iterable[Path]) -> list[Path]:
        return [each for path in paths for each in {path, moved(path, self._original, self._root)}]


async def make_copies(
    agent: CodingAgent, check: str, count: int = 1, skip: Iterable[Path] = ()
) -> Copies:
    """Of the agent's workspace, still to be filled. Refused if `check` would not test them."""
    folder = agent.workspace.root
    mounted = await in_thread(lambda: agent.sandbox.level) == "bubblewrap"
    if check and not mounted and (cause := await in_thread(lambda: leak(folder, check))):
        message = tr("The check would test the original, not a copy, because {cause}.", cause=cause)
        raise ConfigError(message)
    return Copies(folder, count, mounted=mounted, skip=skip)


def place_note(root: Path) -> UserMessage:
    """For a copy that commands do not see at the original's path."""
    return note("copy", f"You work in a copy of the folder, {root}. Use relative paths.")


class NoUndo(Undo):
    """For work in a copy: it records nothing, since the original can stand in for any file."""

    def __init__(self, workspace: Workspace, id: str, changes: Changes = list) -> None:
        super().__init__(workspace, id)
        self._changes, self._calls = changes, 0
        self._repositories: Sequence[Path] = ()
        self._outdated = True
        """A call or a job may have made a repository, which the sandbox must know of."""

    def warm_up(self) -> None:
        """There is no snapshot to take."""

    async def problem(self) -> None:
        return None

    async def uncovered(self, path: Path) -> int:
        return 0 if within(path, [self.workspace.root]) else 1

    async def before_call(self, action: Action) -> None:
        self._calls += not action.effects.read_only
        await super().before_call(action)

    def change_count(self) -> int:
        """Any call that may have changed something counts."""
        return self._calls

    async def begin_call(self, writes: Sequence[Path]) -> None:
        await self.end_call()
        self._outdated = True

    async def end_call(self) -> None:
        if self._outdated:
            busy = self.jobs_are_running()
            self._repositories = await in_thread(lambda: _repositories_in(self.workspace.root))
            self._outdated = busy

    def repositories(self) -> Iterable[Path]:
        return self._repositories

    async def end_turn(self) -> None:
        """There is no record to close."""

    async def turn_changes(self) -> tuple[list[FileDiff], None]:
        return await in_thread(lambda: summary(self._changes(), self.workspace.root)), None


def _repositories_in(root: Path) -> list[Path]:
    """Each `.git`, folder or file. As in a snapshot, dependencies and caches are passed over."""
    found = []
    for folder, children, files in os.walk(root):
        if ".git" in children or ".git" in files:
            found.append(Path(folder, ".git"))
        children[:] = [
            name
            for name in children
            if name != ".git" and not is_disposable(os.path.join(folder, name))
        ]
    return found


class CopyPolicy:
    """Judges each call as if it were made in the original, so that the same rules apply."""

    def __init__(self, policy: CodingPolicy, workspace: Workspace) -> None:
        self._policy, self._workspace = policy, workspace
        self._root, self._original = workspace.root, policy.paths.workspace.root

    async def decide(self, action: Action, /) -> Decision:
        effects = action.effects
        if outside := [path for path in effects.writes if not within(path, [self._root])]:
            reason = tr("An attempt may change only the workspace, not {path}.", path=outside[0])
            return Decision("deny", reason)
        decision = await self._policy.decide(replace(action, effects=self._in_original(effects)))
        grants = _moved_grants(decision.grants, self._original, self._root)
        return replace(decision, grants=self._confined(grants))

    def _in_original(self, effects: Effects) -> Effects:
        root, original = self._root, self._original
        command = effects.command and replace(
            effects.command,
            line=effects.command.line.replace(str(root), str(original)),
            cwd=moved(effects.command.cwd, root, original),
            needs=effects.command.needs and _moved_grants(effects.command.needs, root, original),
        )
        # What only the copy may read, such as its commands' output, is unknown to the policy.
        own = [*self._workspace.readable, self._workspace.scratch]
        reads = [path for path in effects.reads if not within(path, own)]
        return replace(
            effects,
            reads=_moved_paths(reads, root, original),
            writes=_moved_paths(effects.writes, root, original),
            command=command,
        )

    def _confined(self, grants: Grants) -> Grants:
        """Outside the sandbox, a command would see the original where it expects the copy."""
        return replace(
            grants,
            write=tuple(path for path in grants.write if within(path, [self._root])),
            network=grants.network or grants.unsandboxed,
            git=grants.git or grants.unsandboxed,
            unsandboxed=False,
        )


def _moved_paths(paths: Iterable[Path], source: Path, target: Path) -> tuple[Path, ...]:
    return tuple(moved(path, source, target) for path in paths)


def _moved_grants(grants: Grants, source: Path, target: Path) -> Grants:
    read = _moved_paths(grants.read, source, target)
    return replace(grants, read=read, write=_moved_paths(grants.write, source, target))
