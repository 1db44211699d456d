"""The bubblewrap level, on Linux.

One idle process holds a network and a process namespace for the conversation, and each command
joins them. So a server that one command starts can be reached, seen and ended by the next, while
the host's ports and processes cannot. Each command then gets mounts of its own, from its layout.
When the holder's input closes, the kernel ends every process in the namespace.
"""

from __future__ import annotations

import glob
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from finback.core.language import tr
from finback.host.process import Process, Sink
from finback.host.programs import find_program, find_systems
from finback.host.sandbox.backend import PROBE_SECONDS, Backend
from finback.host.sandbox.layout import Layout
from finback.host.workspace import within

_OWN = ("/run", "/tmp", "/dev")
"""Folders whose content on the host does not show."""
_SPACES = {"user": "--user", "mnt": "--mount", "pid": "--pid", "ipc": "--ipc", "net": "--net"}
_GPUS = ("/dev/nvidia*", "/dev/dri", "/dev/dxg", "/dev/kfd")
_KEPT_IN_RUN = ("/etc/resolv.conf", "/run/current-system", "/run/opengl-driver", "/run/media")
# As process 1, `cat` has no code to reap orphans. With SIGCHLD ignored the kernel does it.
_HOLD = "echo ready; trap '' CHLD; exec cat"


def _program(name: str) -> str:
    """The system's copy first: a folder early in PATH may be one that commands can write."""
    if path := find_systems(name) or find_program(name):
        return path
    raise OSError(tr("{program} is not installed", program=name))


class Bubblewrap(Backend):
    level = "bubblewrap"

    def __init__(self, scratch: Path) -> None:
        self._bwrap, self._nsenter = _program("bwrap"), _program("nsenter")
        self._proc, self._unreadable = scratch / "proc", scratch / "unreadable"
        self._proc.mkdir()
        self._unreadable.touch(0)
        self._system = {
            "/dev": ["--dev"],
            "/proc": ["--bind", str(self._proc)],
            "/run": ["--tmpfs"],
        }
        for device in (path for pattern in _GPUS for path in glob.glob(pattern)):
            self._system[device] = ["--dev-bind-try", device]
        for path in filter(os.path.exists, _KEPT_IN_RUN):
            if within(target := path if within(path, _OWN) else os.path.realpath(path), ["/run"]):
                self._system[target] = ["--ro-bind-try", path]
        self._hold()

    def _hold(self) -> None:
        said, answered = bytearray(), threading.Event()

        def listen(data: bytes) -> None:
            said.extend(data)
            if b"ready" in said or b"bwrap:" in said:
                answered.set()

        argv = [self._bwrap, "--unshare-user", "--unshare-net", "--unshare-pid", "--unshare-ipc"]
        argv += ["--as-pid-1", "--dev-bind", "/", "/", "--proc", str(self._proc), "--info-fd", "3"]
        argv += [_program("bash"), "--norc", "-c", _HOLD]
        argv = ["/bin/sh", "-c", 'exec "$@" 3>&1', "sh", *argv]
        env = {"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])}
        self._holder = Process(argv, env=env, on_output=listen, cwd=Path("/"))
        self._holder.exited.add_done_callback(lambda _: answered.set())
        answered.wait(PROBE_SECONDS)
        if b"ready" not in said or not (pid := re.search(rb'"child-pid": *(\d+)', said)):
            self._holder.kill()
            raise OSError(said.decode(errors="replace").rpartition("}")[2].strip())
        self.network_tables = f"/proc/{int(pid[1])}/net"
        folder = f"/proc/{int(pid[1])}/ns"
        self._spaces = {_SPACES[name]: os.open(f"{folder}/{name}", os.O_RDONLY) for name in _SPACES}

    def start(self, argv: list[str], layout: Layout, env: dict[str, str], sink: Sink) -> Process:
        if self._holder.exited.done():
            self.close()
            self._hold()
        spaces = {f: fd for f, fd in self._spaces.items() if f != "--net" or not layout.network}
        join = [self._nsenter, "--preserve-credentials", "--no-fork"]
        join += [f"{flag}=/proc/self/fd/{fd}" for flag, fd in spaces.items()]
        wrap = [self._bwrap, "--unshare-user", "--cap-drop", "ALL", *self._mounts(layout), "--"]
        options: dict[str, Any] = {"pass_fds": list(spaces.values())}
        if layout.network:
            from finback.host.sandbox.landlock import without_abstract_sockets

            options["launch"] = without_abstract_sockets
        return Process([*join, *wrap, *argv], env=env, on_output=sink, **options)

    def _mounts(self, layout: Layout) -> Iterator[str]:
        mounts = {path: ["--ro-bind-try", path] for path in layout.readable}
        mounts = {path: how for path, how in mounts.items() if within(path, _OWN + layout.hidden)}
        mounts |= {"/": ["--ro-bind", "/"], "/tmp": ["--bind", layout.temp]}
        mounts |= {path: ["--bind-try", path] for path in layout.writable + layout.sockets}
        mounts |= {path: ["--ro-bind-try", path] for path in layout.read_only}
        mounts |= self._system
        for path in layout.hidden + layout.host_sockets:
            if not within(path, _OWN) or within(path, layout.readable + layout.writable):
                cover = ["--ro-bind", str(self._unreadable)]
                mounts[path] = ["--tmpfs"] if os.path.isdir(path) else cover
        if layout.moved:
            source, target = map(str, layout.moved)
            mounts = {path: how for path, how in mounts.items() if not within(path, [target])}
            mounts.setdefault(source, ["--ro-bind", source])
            inside = {path: how for path, how in mounts.items() if within(path, [source])}
            mounts |= {target + path[len(source) :]: how for path, how in inside.items()}
        for path in sorted(mounts, key=len):  # a folder before what is in it
            yield from (*mounts[path], path)
        for path in mounts:
            if mounts[path] == ["--tmpfs"]:
                yield from ("--remount-ro", path)

    def close(self) -> None:
        self._holder.send(b"")
        while self._spaces:
            os.close(self._spaces.popitem()[1])
