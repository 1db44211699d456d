"""The interactive terminal.

`screen` knows nothing of agents. It is drawn first, and `controller`,
which joins it to a session, is imported behind it while the user types.

    Starting    launch, opening
    Typing      keys, draft, bursts, history, menus, mentions, commands/
    Showing     transcript, calls, dialogs, footer
    Drawing     display, lines, markdown, inline, code, tables
"""

from __future__ import annotations

import os
import sys
from argparse import Namespace

from finback.core.errors import ConfigError
from finback.core.language import tr


def main(options: Namespace) -> int:
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        raise ConfigError(tr("This is not a terminal; use `finback -p PROMPT` in scripts."))
    if os.environ.get("TERM") == "dumb":
        raise ConfigError(tr("TERM=dumb cannot move the cursor; set TERM, or use `finback -p`."))
    if options.output_format != "text" or options.json_schema:
        raise ConfigError(tr("--output-format and --json-schema need -p."))
    from finback.frontends.terminal.launch import launch

    return launch(options)
