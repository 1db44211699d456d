"""The output folder: results, each run's files, and what has been spent."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from finback.core.errors import ConfigError
from finback.core.language import tr
from finback.core.messages import Usage
from finback.host.files import write_atomic
from finback.host.leases import try_lock

T = TypeVar("T")
Status = Literal["passed", "failed", "unchecked", "error", "stopped"]
PRIVATE = "private.patch"
FILES = ("changes.patch", PRIVATE, "receipt.json", "trace.json", "trace.html")


class Row(Struct, frozen=True, kw_only=True):
    """One line of `results.jsonl`."""

    version: Literal[1] = 1
    id: str
    repeat: int
    status: Status
    checked: bool = False
    """The task has a check, and so counts in the pass rate."""
    stop: str = "error"
    error: str = ""
    answer: str = ""
    steps: int = 0
    seconds: float = 0
    usage: Usage = Usage()
    warnings: tuple[str, ...] = ()
    files: str
    fingerprint: str
    model_options: dict[str, str]

    @property
    def finished(self) -> bool:
        """The others say nothing about the agent, so the next run does them again."""
        return self.status not in ("error", "stopped")


class Payment(Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    usd: float


class Results:
    """Both logs are only appended to, so a kill can cost no more than their last line."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path, self._payments = folder / "results.jsonl", folder / "spent.jsonl"
        if not folder.exists():
            write_atomic(folder / ".gitignore", "*\n")
        if not (lock := try_lock(folder / "batch.lock")):
            raise ConfigError(tr("Another batch is writing to {path}.", path=folder))
        self._lock = lock
        self.rows = {(row.id, row.repeat): row for row in _read(self.path, Row)}
        self.spent = sum(payment.usd for payment in _read(self._payments, Payment))
        write_atomic(self._payments, _encoded(Payment(usd=self.spent)))

    @property
    def own_paths(self) -> tuple[Path, ...]:
        """What a copy of a folder that holds this one must leave out."""
        return self.folder, self.folder / "runs", self.path

    def keep(self, wanted: Callable[[Row], bool]) -> None:
        self.rows = {key: row for key, row in self.rows.items() if wanted(row)}
        write_atomic(self.path, b"".join(map(_encoded, self.rows.values())))

    def pay(self, usd: float) -> None:
        self.spent += usd
        with self._payments.open("ab") as file:
            file.write(_encoded(Payment(usd=usd)))

    def add(self, row: Row, files: Mapping[str, bytes]) -> None:
        """The line comes last, so that every line has its files."""
        for name in FILES:
            if name in files:
                mode = 0o600 if name == PRIVATE else None
                write_atomic(self.folder / row.files / name, files[name], mode)
            else:
                (self.folder / row.files / name).unlink(missing_ok=True)
        with self.path.open("ab") as file:
            file.write(_encoded(row))
            file.flush()
            os.fsync(file.fileno())
        self.rows[row.id, row.repeat] = row

    def close(self) -> None:
        self._lock.release()


def folder_for(id: str, repeat: int) -> str:
    """Any id gets a name of its own, also where file names ignore case."""
    name = re.sub(r"[^\w-]", "_", id.lower())[:48]
    name = os.fsdecode(name.encode(sys.getfilesystemencoding(), "ignore"))
    if name != id:
        name += "~" + hashlib.sha256(id.encode()).hexdigest()[:8]
    return f"runs/{name}.{repeat}"


def _encoded(value: Row | Payment) -> bytes:
    return msgspec.json.encode(value) + b"\n"


def _read(path: Path, kind: type[T]) -> list[T]:
    values = []
    for number, line in enumerate(path.read_bytes().splitlines(True) if path.exists() else (), 1):
        try:
            values += [msgspec.json.decode(line, type=kind)] if line.strip() else []
        except ValueError as error:
            if line.endswith(b"\n") or not b'{"version":1,'.startswith(line[:13]):
                raise ConfigError(
                    tr(
                        "{path}:{line} is damaged, or not from this version of finback ({cause}); "
                        "remove the line, or choose another --out.",
                        path=path,
                        line=number,
                        cause=error,
                    )
                ) from None
    return values
