"""Phrases that errors and messages share."""

from collections.abc import Iterable
from typing import Any


def listing(items: Iterable[Any], most: int = 8) -> str:
    """`a, b and c`, cut short when there are many."""
    words = [str(item) for item in items]
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
