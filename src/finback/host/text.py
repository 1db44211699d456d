"""Bytes as users really save them, turned into text."""

from __future__ import annotations

import codecs
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from finback.core.errors import ConfigError
from finback.core.language import tr
from finback.host.files import open_regular

BOM = "\ufeff"
MAX_TEXT_BYTES = 16 * 2**20
BLOCK_BYTES = 256 * 1024
_WIDE = ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_LIKELY = ("utf-8", *_WIDE, "gb18030", "big5hkscs", "cp932", "cp1252")
_RARE = ("cp949", "euc_jis_2004", "cp874", "koi8-r", *(f"cp{n}" for n in range(1250, 1258)))
_ENOUGH_FOR_RARE = 16
"""Bytes that are not UTF-8. A comment of a word or two would fit a rare code page by chance."""
_ASCII = bytes(range(128))
_CODE = rb"[\x01-\x7f](?<![\x80-\xff][0-~])[\x01-\x7f]{3}(?:[\x01-\x7f]{4})*+"
"""Runs of ASCII, which would drown a Chinese comment. They go in fours, to keep UTF-32 aligned,
and spare a first byte that may be half of a character."""


def encoding_of(data: bytes, is_whole: bool = True) -> str | None:
    """The codec of a text, or of the start of one. None for binary data.

    What is mostly UTF-8 is UTF-8, such as a log cut in mid-character. chardet decides the rest.
    """
    text, length = codecs.utf_8_decode(data, "ignore", is_whole)
    stray = length - len(text.encode())
    if "\0" not in text[:1024] and (not stray or _is_mostly_utf8(data, text)):
        return "utf-8"
    import chardet

    return chardet.detect(
        re.sub(_CODE, b"    ", data, count=2000),
        max_bytes=16 * 1024,
        include_encodings=_LIKELY if stray < _ENOUGH_FOR_RARE else _LIKELY + _RARE,
        no_match_encoding="utf-8",
        compat_names=False,
    )["encoding"]


def _is_mostly_utf8(data: bytes, valid: str) -> bool:
    """A few bytes of GBK may be valid by chance, so it takes more than one character."""
    evidence = len(valid.encode().translate(None, _ASCII))
    faults = data.decode(errors="replace").count("\ufffd")
    return valid.startswith(BOM) or evidence >= max(6, 4 * faults)


def with_byte_order(encoding: str, data: bytes) -> str:
    """The codec that keeps the BOM of `data` as a character, and so can write it back."""
    if encoding not in ("utf-16", "utf-32"):
        return encoding
    return f"{encoding}-le" if data.startswith(codecs.BOM_LE) else f"{encoding}-be"


def decode(data: bytes) -> str:
    """Text in whatever encoding it came, less its BOM. Never raises."""
    return data.decode(encoding_of(data) or "utf-8", "replace").removeprefix(BOM)


def as_text(data: bytes) -> str | None:
    """Text with `\\n` line ends and no BOM. None for binary data."""
    if not (encoding := encoding_of(data)):
        return None
    text = data.decode(encoding, "replace").removeprefix(BOM)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path | str, limit: int = MAX_TEXT_BYTES) -> str:
    """A file that a user saved, with `\\n` line ends. Any failure is a `ConfigError` naming it."""
    try:
        with open_regular(path) as file:
            size = os.fstat(file.fileno()).st_size  # files under /proc say 0, so count as well
            data = file.read(limit + 1) if size <= limit else b""
    except OSError as error:
        cause = error.strerror
        raise ConfigError(tr("Cannot read {path}: {cause}.", path=path, cause=cause)) from error
    if max(size, len(data)) > limit:
        raise ConfigError(
            tr("{path} is over the limit of {limit:,} bytes.", path=path, limit=limit)
        )
    if (text := as_text(data)) is None:
        raise ConfigError(tr("{path} is not a text file.", path=path))
    return text


class TextStream:
    """A file of any size as blocks in which the byte `\\n` ends a line.

    Lines can then be counted and skipped without being decoded.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.head = file.read(BLOCK_BYTES)
        self.is_whole = len(self.head) < BLOCK_BYTES
        self._encoding = encoding_of(self.head, self.is_whole)
        self.is_binary = self._encoding is None

    def blocks(self) -> Iterator[bytes]:
        blocks = itertools.chain([self.head], iter(lambda: self._file.read(BLOCK_BYTES), b""))
        if self._encoding in _WIDE:
            return map(str.encode, codecs.iterdecode(blocks, self._encoding, "replace"))
        return blocks

    def decode(self, data: bytes) -> str:
        """Part of the blocks as text, with `\\n` for CRLF."""
        encoding = self._encoding
        if encoding in _WIDE:
            encoding = "utf-8"  # `blocks` has converted it
        elif not self.is_whole and self.head.isascii():  # the head gave nothing to go on
            encoding = encoding_of(data, is_whole=False)
        return data.decode(encoding or "utf-8", "replace").removeprefix(BOM).replace("\r\n", "\n")
