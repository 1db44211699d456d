"""Looking back at stored conversations: what `recall` finds, and what must stay hidden."""

from __future__ import annotations

import os
import re
import sys
import time
from contextlib import closing
from itertools import pairwise
from pathlib import Path

from finback.core.events import Rewritten
from finback.core.secrets import Secrets
from finback.host import places
from finback.host.workspace import project_root
from finback.policy.dotenvs import Dotenvs
from finback.store.conversations import Store
from finback.store.search import excerpt, find_best

RESULTS, WIDTH, MOST_WORDS = 8, 500, 16
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_STOPS = "\"'`,;?，。、；：？！（）「」《》“”"


def recall(project: Path, current: str, query: str) -> list[str]:
    """Excerpts from this project's conversations, and from no other's."""
    words = keywords(query)
    with closing(Store(places.data_dir())) as store:
        stored = store.recent()
        folders = {s.folder for s in stored if s.folder.startswith(str(project))}
        ours = {folder for folder in folders if project_root(Path(folder)) == project}
        ends = {s.id: sys.maxsize for s in stored if s.folder in ours}
        rewrite = store.latest(current, Rewritten)
        ends[current] = rewrite.seq if rewrite else 0  # the model still sees what came later
        hits = find_best(store, ends, words)
    mask = secrets_in(project).mask  # before an excerpt cuts a secret in two
    found: dict[str, str] = {}
    for hit in hits:
        day = time.strftime("%Y-%m-%d", time.localtime(hit.at))
        where = "this conversation" if hit.conversation == current else hit.conversation[:8]
        found.setdefault(excerpt(mask(hit.text), words, WIDTH), f"[{day}, {where}, {hit.speaker}]")
    return [f"{source} {text}" for text, source in found.items()][:RESULTS]


def keywords(query: str) -> list[str]:
    """Chinese and Japanese have no spaces, so each pair of their characters counts as a word."""
    words = []
    for unspaced, spaced in re.findall(rf"([{_UNSPACED}]+)|([^\s{_UNSPACED}{_STOPS}]+)", query):
        pairs = [a + b for a, b in pairwise(unspaced)]
        words += pairs or [unspaced or spaced.rstrip(".:!")]
    return list(dict.fromkeys(filter(None, words)))[:MOST_WORDS]


def secrets_in(folder: Path) -> Secrets:
    """Those known today. One may have been stored before it was put in a `.env` file."""
    secrets = Secrets()
    secrets.learn(os.environ)
    Dotenvs([folder], [places.key_file()]).read_all(secrets)
    return secrets
