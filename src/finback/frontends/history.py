"""`finback history`: the latest conversations, or those that hold some words."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from itertools import islice
from pathlib import Path

from finback.app.figures import moment
from finback.app.notes.recall import secrets_in
from finback.app.setup import Setup
from finback.core.language import tr
from finback.core.printable import printable
from finback.frontends.start import say
from finback.host import places
from finback.store.conversations import Store, Summary
from finback.store.search import excerpt, find_all

SHOWN = 50
WIDTH = 70


def main(options: Namespace) -> int:
    folder = Setup(Path.cwd()).folder
    words = [word.strip() for word in options.words if word.strip()]
    with closing(Store(places.data_dir())) as store:
        stored = store.recent(None if options.all else folder)
        found = list(islice(_matches(store, stored, words, options.all), SHOWN + 1))
    if not found:
        hint = "" if options.all else " " + tr("Add --all to look in every folder.")
        say(tr("No conversation was found.") + hint)
        return 1 if words else 0
    print(printable("\n".join(found[:SHOWN])), flush=True)
    if len(found) > SHOWN:
        say(tr("These are the latest {count}; add words to find older ones.", count=SHOWN))
    return 0


def _matches(store: Store, stored: list[Summary], words: list[str], place: bool) -> Iterator[str]:
    secrets = cache(secrets_in)
    for about in stored:
        hit = find_all(store, about.id, words)
        if words and hit is None:
            continue
        mask = secrets(Path(about.folder)).mask
        lines = [
            f"{about.id[:8]}  {moment(about.updated)}  {excerpt(mask(about.title), (), WIDTH)}"
        ]
        if place:
            lines.append(about.folder)
        if hit:
            lines.append(f"{hit.speaker}: {excerpt(mask(hit.text), words, WIDTH)}")
        yield f"\n{' ' * 10}".join(lines)
