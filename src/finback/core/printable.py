"""Text that we did not write must never act on a terminal."""

from __future__ import annotations

import re

# C0 and C1 controls but tab and newline, the marks that reorder a line, and lone surrogates.
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def printable(text: str) -> str:
    """`text` with each control character spelled out, so that it can hide nothing."""
    return re.sub(_CONTROL, lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))
