"""Finding and ending all that a process started, on Linux and macOS.

A process group misses children that leave it, as `timeout` and daemons do. So every process also
inherits a mark in its environment. A small `sh` waits for our end of a pipe to close, which even
`kill -9` causes, and then ends whatever is left.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

assert sys.platform != "win32"

_MARK = f"FINBACK_PROCESS_{os.urandom(6).hex()}"
_WATCHDOG = r"""
while IFS= read -r line; do
  case $line in /*) set -- "$@" "$line" ;; *) groups=$line ;; esac
done
marked() {
  if [ -d /proc/self ]; then grep -las "${0}_" /proc/[0-9]*/environ | cut -d/ -f3
  else ps -axwwE -o pid=,command= | MARK=$0 awk 'index($0, ENVIRON["MARK"] "_") { print $1 }'; fi
}
for group in $groups; do kill -9 "-$group"; done
for round in 1 2 3; do kill -9 $(marked) || break; done
for folder; do find /tmp/ -maxdepth 1 -lname "$folder/*" -delete; done
rm -rf -- "$@"
"""

_numbers = itertools.count(1)
_groups: set[int] = set()
_lock = threading.RLock()


@functools.cache
def _watchdog() -> int:
    """Our end of its pipe. It outlives us, so it is started as an orphan and never waited for."""
    theirs, ours = os.pipe()
    with open(theirs, "rb") as lines:
        starter = subprocess.Popen(
            ["/bin/sh", "-c", f"exec 3<&0; ({_WATCHDOG}) <&3 &", _MARK],
            cwd="/",
            env={"PATH": os.defpath + ":/run/current-system/sw/bin"},
            stdin=lines,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    threading.Thread(target=starter.wait).start()
    return ours


def _tell_watchdog(line: str) -> None:
    with _lock, contextlib.suppress(BrokenPipeError):
        os.write(_watchdog(), os.fsencode(line) + b"\n")


def remove_at_exit(folder: Path) -> None:
    """Have a scratch folder of ours removed, and any links to it in /tmp, however we end."""
    if "\n" not in str(folder):
        _tell_watchdog(str(folder))


class ProcessTree:
    def __init__(self) -> None:
        self._mark = f"{_MARK}_{next(_numbers)}"
        self.variables = {self._mark: "1"}
        self.options: dict[str, Any] = {"start_new_session": True}
        self._leader = 0

    def adopt(self, pid: int) -> None:
        self._leader = pid
        with _lock:
            _groups.add(pid)
            _tell_watchdog(" ".join(map(str, _groups)))

    def _signal_group(self, number: int) -> bool:
        with _lock:
            if self._leader not in _groups:
                return False
            try:
                os.killpg(self._leader, number)
            except OSError:  # the group is empty, and its number may go to a stranger
                _groups.remove(self._leader)
                _tell_watchdog(" ".join(map(str, _groups)))
                return False
            return True

    def alive(self) -> bool:
        return self._signal_group(0) and bool(self._members())  # zombies do not count

    def kill(self) -> None:
        """Stop each member first, so that none starts another or is orphaned while we look."""
        self._signal_group(signal.SIGSTOP)
        found: set[int] = set()
        while fresh := self._members() - found:
            found |= fresh
            _signal_each(fresh, signal.SIGSTOP)
        _signal_each(found, signal.SIGKILL)
        self._signal_group(signal.SIGKILL)

    def _members(self) -> set[int]:
        mark = f"{self._mark}=".encode()
        members, parents = set(), {}
        for pid, parent, group, environment in _processes():
            parents[pid] = parent
            if mark in environment or (group == self._leader and group in _groups):
                members.add(pid)
        while children := {pid for pid in parents if parents[pid] in members} - members:
            members |= children
        return members


def _signal_each(pids: set[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def _processes() -> Iterator[tuple[int, int, int, bytes]]:
    """The id, parent, group and environment of each living process."""
    if sys.platform == "linux":
        for name in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as stat:
                state, parent, group = stat.read().rpartition(b")")[2].split()[:3]
                if state != b"Z":
                    yield int(name), int(parent), int(group), _environment(name)
    else:
        listing = ["/bin/ps", "-axwwE", "-o", "pid=,ppid=,pgid=,command="]
        for row in subprocess.run(listing, capture_output=True).stdout.splitlines():
            with contextlib.suppress(ValueError):
                pid, parent, group, rest = row.split(None, 3)
                yield int(pid), int(parent), int(group), rest


def _environment(pid: str) -> bytes:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb") as environment:
        return environment.read()
    return b""
