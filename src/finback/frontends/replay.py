"""A stored conversation's events, to be shown again."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace

from finback.core import events as ev
from finback.store.conversations import Store

T = TypeVar("T")
_KINDS = (ev.TurnStarted, ev.Said, ev.Replied, ev.CallFinished, ev.TodosChanged, ev.TurnEnded)


def standing(store: Store, id: str, latest_first: bool = False) -> Iterator[ev.Event]:
    """What happened in each turn that was not rewound, even if it has since been compacted."""
    kept = {seq for seq, _ in store.turns(id)}
    starts = [entry.seq for entry in store.entries(id, ev.TurnStarted)]
    spans = [(start, end) for start, end in pairwise([*starts, sys.maxsize]) if start in kept]
    for start, end in reversed(spans) if latest_first else spans:
        for entry in store.entries(id, *_KINDS, start=start, end=end, latest_first=latest_first):
            yield entry.event


def masked(value: T, mask: Callable[[str], str]) -> T:
    """With every string in it masked. A secret may have been stored before it was known as one."""
    if isinstance(value, Struct):
        names = value.__struct_fields__
        return replace(value, **{name: masked(getattr(value, name), mask) for name in names})
    if isinstance(value, dict):
        return cast(T, {key: masked(item, mask) for key, item in value.items()})
    if isinstance(value, tuple | list):
        return cast(T, type(value)(masked(item, mask) for item in value))
    return cast(T, mask(str(value))) if type(value) is str else value
