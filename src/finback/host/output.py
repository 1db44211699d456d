"""A command's bytes, held in bounded memory and turned into clean, masked text."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator

from finback.core.secrets import Secrets
from finback.host.text import decode

HEAD_BYTES = 8 << 20
TAIL_BYTES = 1 << 19
RESCUED_BYTES = 1 << 16
LIVE_BYTES = 1 << 14
_BLOCK = 1 << 16

_ESCAPES = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]"  # colours and cursor moves
    r"|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # titles, links and other strings
    r"|[ -/]*[0-~])"  # short codes
    r"|[\x07\x0e\x0f\x1b\x80-\x9f]"  # lone control characters
)
_TO_LINE_START = re.compile(r"\x1b\[[01]?G")
_CURSOR_UP = re.compile(r"\x1b\[(\d{0,3})[AF]")
_ALARMS = (b"error", b"Error", b"ERROR", b"FAIL", b"panic")


def clean(text: str) -> str:
    """Without escape codes, and with only the last frame of whatever was redrawn."""
    return "".join(map(_clean_lines, _blocks(_without_redrawn_lines(text))))


def _blocks(text: str) -> Iterator[str]:
    """Runs of whole lines. Cut into lines all at once, a text takes twenty times its size."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + _BLOCK) + 1 or len(text)
        yield text[start:end]
        start = end


def _clean_lines(text: str) -> str:
    text = _ESCAPES.sub("", _TO_LINE_START.sub("\r", text))
    text = text.replace("\0", "\n").replace("\r\n", "\n")
    if "\r" in text or "\b" in text:
        text = "\n".join(map(_last_frame, text.split("\n")))
    return text


def _without_redrawn_lines(text: str) -> str:
    """A display of several lines moves the cursor up, then draws them again."""
    kept, position = bytearray(), 0
    for move in _CURSOR_UP.finditer(text):
        kept += text[position : move.start()].encode()
        position, end = move.end(), len(kept)
        for _ in range(int(move[1] or 1) + 1):  # the cursor's own line goes too
            if (end := kept.rfind(b"\n", 0, end)) < 0:
                break
        del kept[end + 1 :]
    return kept.decode() + text[position:]


def _last_frame(line: str) -> str:
    """The last part between carriage returns that is not blank, with backspaces applied."""
    start = line.rfind("\r", 0, len(line.rstrip()) or len(line)) + 1
    frame = line[start:].partition("\r")[0]
    if "\b" not in frame:
        return frame
    kept: list[str] = []
    for character in frame:
        if character != "\b":
            kept.append(character)
        elif kept:
            kept.pop()
    return "".join(kept)


def to_text(data: bytes | bytearray, secrets: Secrets) -> str:
    """Cleaning comes first: a colour code in the middle of a secret would hide it from the mask."""
    return secrets.mask(clean(decode(bytes(data))))


class Capture:
    """Output that no one has read yet: its start, its end and some error lines from between."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._head, self._rescued, self._tail = bytearray(), bytearray(), bytearray()
        self.dropped = 0
        self._live = bytearray()
        self._live_cut = False

    def add(self, data: bytes) -> None:
        with self._lock:
            self._live += data
            if len(self._live) > LIVE_BYTES:
                del self._live[:-LIVE_BYTES]
                self._live_cut = True
            (self._head if len(self._head) < HEAD_BYTES else self._tail).extend(data)
            if len(self._tail) > 2 * TAIL_BYTES:
                self._drop(self._tail.find(b"\n", TAIL_BYTES) + 1 or TAIL_BYTES)

    def _drop(self, count: int) -> None:
        if not self.dropped:  # let the head end on a whole line
            self._head += self._tail[: self._tail.find(b"\n", 0, count) + 1]
        for alarm in _ALARMS if len(self._rescued) < RESCUED_BYTES else ():
            if self._tail.rfind(alarm, 0, count) >= 0:  # a miss is four times quicker backwards
                at = self._tail.find(alarm)
                start, end = self._tail.rfind(b"\n", 0, at) + 1, self._tail.find(b"\n", at) + 1
                if start and 0 < end - start < 2000:
                    self._rescued += self._tail[start:end]
        del self._tail[:count]
        self.dropped += count

    def take(self, *, ended: bool) -> bytes:
        """All that is unread. While more may come, an unfinished word waits: it may be a secret."""
        with self._lock:
            data = self._head
            if self.dropped:
                del data[_end_of_words(data) :]
                data += b"\n[%d bytes of output dropped]\n" % self.dropped + self._rescued
            data += self._tail
            end = len(data) if ended else _end_of_words(data)
            self._head, self._rescued, self._tail = data[end:], bytearray(), bytearray()
            self.dropped = 0
            return bytes(memoryview(data)[:end])

    def take_live(self, *, ended: bool) -> bytes:
        """The newest whole lines, for the screen."""
        with self._lock:
            start = self._live.find(b"\n") + 1 if self._live_cut else 0
            end = len(self._live) if ended else self._live.rfind(b"\n") + 1
            if self._live_cut and not start:
                return b""
            lines = bytes(self._live[start:end])
            del self._live[:end]
            self._live_cut = False
            return lines


def _end_of_words(data: bytearray) -> int:
    end = max(data.rfind(space, -4096) for space in (b" ", b"\n", b"\r")) + 1
    return end or max(0, len(data) - 4096)
