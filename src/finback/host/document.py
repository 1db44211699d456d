"""A text file that is about to be changed. What is not changed keeps its very bytes."""

from __future__ import annotations

import contextlib
import errno
import os
from pathlib import Path

from finback.core.errors import ToolError
from finback.host.files import open_regular, write_atomic
from finback.host.text import encoding_of, with_byte_order

MAX_FILE_BYTES = 128 * 2**20


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.data = _load(path)
        """None if there is no such file yet."""
        data = self.data or b""
        if not (encoding := encoding_of(data)):
            raise ToolError("This is a binary file.")
        self.encoding = with_byte_order(encoding, data)
        self.text = _decode_exactly(data, self.encoding)
        """With its BOM, its own line ends and any stray bytes."""

    def encode(self, text: str) -> bytes:
        try:
            return text.encode(self.encoding, "surrogateescape")
        except UnicodeEncodeError as error:
            raise ToolError(
                f"The file's encoding, {self.encoding}, has no {text[error.start]!r}. "
                "Leave it out, or convert the file first."
            ) from None

    def save(self, data: bytes) -> None:
        if _load(self.path) != self.data:
            raise ToolError("The file changed just now, so nothing was written. Read it again.")
        if self.data is not None and _is_read_only(self.path):
            raise PermissionError(errno.EACCES, "The file is read-only")
        if data != self.data:
            write_atomic(self.path, data)


def _load(path: Path) -> bytes | None:
    try:
        with open_regular(path) as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise ToolError(f"The file is over {MAX_FILE_BYTES >> 20} MiB. Use the shell.")
            return file.read()
    except FileNotFoundError:
        return None


def _decode_exactly(data: bytes, encoding: str) -> str:
    """Text that encodes back to the same bytes, as UTF-8 always does."""
    with contextlib.suppress(UnicodeError):
        text = data.decode(encoding, "surrogateescape")
        if encoding == "utf-8" or text.encode(encoding, "surrogateescape") == data:
            return text
    raise ToolError(f"The file is not clean {encoding}; saving it would alter other bytes.")


def _is_read_only(path: Path) -> bool:
    """Root may write anything, so the mode is looked at too."""
    return not os.access(path, os.W_OK) or not path.stat().st_mode & 0o222
