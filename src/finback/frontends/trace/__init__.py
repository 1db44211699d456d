"""`finback trace`: a stored conversation as text, as a page, or in Harbor's format.

`steps` gathers the events, and `text`, `page` and `atif` each write them out.
"""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from pathlib import Path


def main(options: Namespace) -> int:
    from finback.app.setup import Setup
    from finback.core.language import tr
    from finback.frontends.start import say
    from finback.frontends.trace import atif, page, steps, text
    from finback.host.files import write_atomic

    def save(name: str, content: str) -> None:
        if name == "-":
            sys.stdout.write(content)
        else:
            write_atomic(Path(os.path.expanduser(name)), content)
            say(tr("Wrote {path}", path=name))

    setup = Setup(Path.cwd())
    trace = steps.load(options.id, setup.folder)
    if trace.damaged:
        say(tr("{count} damaged records of this conversation were skipped.", count=trace.damaged))
    if options.html:
        save(options.html, page.render(trace, setup.currency))
    if options.atif:
        save(options.atif, atif.dumps(trace))
    if not (options.html or options.atif):
        sys.stdout.writelines(f"{line}\n" for line in text.lines(trace, setup.currency))
    return 0
