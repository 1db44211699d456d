"""Ending all that a process started, on Windows: a job object that closes when we do."""

from __future__ import annotations

import ctypes
import struct
import subprocess
import sys
import weakref
from ctypes.wintypes import HANDLE
from pathlib import Path
from typing import Any

assert sys.platform == "win32"

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = HANDLE

_ACCOUNTING, _EXTENDED_LIMITS = 1, 9  # JOBOBJECTINFOCLASS
_KILL_ON_JOB_CLOSE = 0x2000
_SET_QUOTA_AND_TERMINATE = 0x0101


def remove_at_exit(folder: Path) -> None:
    """Nothing of ours outlives us here, so a folder is removed only by a proper close."""


class ProcessTree:
    def __init__(self) -> None:
        self.variables: dict[str, str] = {}
        # A hidden console of its own: it cannot read our keyboard or change our code page.
        self.options: dict[str, Any] = {"creationflags": subprocess.CREATE_NO_WINDOW}
        self._job = HANDLE(_kernel.CreateJobObjectW(None, None))
        if not self._job:
            raise ctypes.WinError(ctypes.get_last_error())
        weakref.finalize(self, _kernel.CloseHandle, self._job)
        limits = ctypes.create_string_buffer(144 if sys.maxsize > 2**32 else 112)
        struct.pack_into("I", limits, 16, _KILL_ON_JOB_CLOSE)  # LimitFlags
        _kernel.SetInformationJobObject(self._job, _EXTENDED_LIMITS, limits, len(limits))

    def adopt(self, pid: int) -> None:
        """A shell waits for its script, so it has started nothing before this."""
        process = HANDLE(_kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, pid))
        _kernel.AssignProcessToJobObject(self._job, process)
        _kernel.CloseHandle(process)

    def alive(self) -> bool:
        counts = ctypes.create_string_buffer(48)
        _kernel.QueryInformationJobObject(self._job, _ACCOUNTING, counts, len(counts), None)
        return bool(struct.unpack_from("I", counts, 40)[0])  # ActiveProcesses

    def kill(self) -> None:
        _kernel.TerminateJobObject(self._job, 137)
