"""`read`: a page of text, an image, or the names in a folder."""

from __future__ import annotations

import io
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from finback.agent.tool import ToolOutput
from finback.core.errors import ToolError
from finback.core.messages import LARGEST_IMAGE, Image
from finback.core.secrets import Secrets
from finback.host.deadline import Deadline, with_deadline
from finback.host.files import open_regular
from finback.host.text import BLOCK_BYTES, TextStream
from finback.tools.paths import Files, fingerprint

PAGE_LINES = 2000
PAGE_CHARACTERS = 40_000
LONG_LINE_CHARACTERS = 8000
"""What is shown of a line that alone would overflow a page."""
MAX_IMAGE_SIDE = 8192
_PAGE_BYTES = 5 * PAGE_CHARACTERS
"""More than a page takes in any encoding."""
_IMAGE = re.compile(
    rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF(?s:.{4})WEBP)"
)
"""The bytes that each kind of image starts with."""
_IMAGE_ENDS = {"png": b"IEND", "jpeg": b"\xff\xd9", "gif": b"\0;", "webp": b""}


async def read_path(
    files: Files, path: Path, offset: int | None, limit: int | None, secrets: Secrets
) -> ToolOutput:
    if (offset or 0) < 0 or (limit or 0) < 0:
        raise ToolError("offset and limit cannot be negative.")

    info = path.stat()

    def work(deadline: Deadline) -> ToolOutput:
        with _listing(path) if stat.S_ISDIR(info.st_mode) else open_regular(path) as file:
            stream = TextStream(file)
            state = fingerprint(path, stream.head)
            if (kind := _IMAGE.match(stream.head)) and b"\0" in stream.head:
                output = _image(stream.head + file.read(LARGEST_IMAGE), str(kind.lastgroup))
            elif stream.is_binary:
                raise ToolError(f"This is a binary file of {info.st_size:,} bytes.")
            else:
                page = _page(stream, offset or 1, limit or PAGE_LINES, secrets, deadline)
                output = ToolOutput(page)
        deadline.check()
        files.seen[path] = state
        return output

    if info.st_size < BLOCK_BYTES:  # quicker than starting a thread
        return work(Deadline())
    return await with_deadline(work, seconds=120)


def _listing(folder: Path) -> io.BytesIO:
    with os.scandir(folder) as entries:
        names = sorted(
            f"{entry.name}/" if os.path.isdir(entry) else entry.name for entry in entries
        )
    return io.BytesIO("\n".join(names).encode(errors="replace"))


def _page(stream: TextStream, first: int, most: int, secrets: Secrets, deadline: Deadline) -> str:
    blocks = stream.blocks()
    data = _skip_to(first, blocks, deadline)
    while len(data) <= _PAGE_BYTES and (block := next(blocks, None)) is not None:
        data += block
    # More is decoded and masked than is shown, so that no cut falls inside a secret.
    is_all = len(data) <= _PAGE_BYTES
    text = stream.decode(data[:_PAGE_BYTES])
    if is_all and len(text) <= PAGE_CHARACTERS and text.count("\n") < most:
        return secrets.mask(text) or "[Empty]"
    lines = text[: PAGE_CHARACTERS + 1].split("\n")[:-1][:most]
    if not lines:
        start = secrets.mask(text)[:LONG_LINE_CHARACTERS]
        return f"{start}\n[Line {first} is cut: it is too long. Next: offset={first + 1}]"
    page, last = "\n".join(lines) + "\n", first + len(lines) - 1
    if is_all and page == text:
        return secrets.mask(page)
    total = first - 1 + data.count(b"\n")
    if not data.endswith(b"\n"):
        total += 1
    of_total = f" of {total}" if stream.is_whole else ""
    return f"{secrets.mask(page)}[Lines {first}-{last}{of_total}. Next: offset={last + 1}]"


def _skip_to(line: int, blocks: Iterator[bytes], deadline: Deadline) -> bytes:
    """The rest of the block in which that line starts."""
    passed, unended = 0, False
    for block in blocks:
        deadline.check()
        count = block.count(b"\n") if line > 1 else 0
        to_skip = line - 1 - passed
        if count >= to_skip and (rest := block.split(b"\n", to_skip)[-1]):
            return rest
        passed += count
        unended = bool(block) and not block.endswith(b"\n")
    if line > 1:
        total = passed + 1 if unended else passed
        raise ToolError(f"offset is past the end: there are {total} lines.")
    return b""


def _image(data: bytes, kind: str) -> ToolOutput:
    """Checked here, because a picture that the server refuses would spoil every later request."""
    import imagesize  # type: ignore[import-untyped]

    if len(data) > LARGEST_IMAGE:
        raise ToolError(f"The image is over {LARGEST_IMAGE >> 20} MiB. Read a smaller copy.")
    try:
        width, height = imagesize.get(io.BytesIO(data))
    except ValueError:
        width = height = 0
    if min(width, height) < 1 or _IMAGE_ENDS[kind] not in data:
        raise ToolError(f"This {kind} image is damaged or incomplete.")
    if max(width, height) > MAX_IMAGE_SIDE:
        raise ToolError(
            f"The image is {width}x{height}; a side may be {MAX_IMAGE_SIDE} pixels at most. "
            "Read a smaller copy."
        )
    return ToolOutput(f"{width}x{height} image", images=(Image(f"image/{kind}", data),))
