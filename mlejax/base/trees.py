"""Pytrees walked in the order the user wrote them, and records whose fields are parallel arrays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from mlejax.base.arrays import xp


def flatten(tree: Any, is_leaf: Callable[[Any], bool]) -> tuple[list[tuple[str, Any]], Any]:
    """The leaves with their paths, and a template that holds each leaf's position.

    JAX sorts the keys of a dict. Users expect the order they declared.
    """
    leaves: list[tuple[str, Any]] = []

    def number(path: str, leaf: Any) -> int:
        leaves.append((path, leaf))
        return len(leaves) - 1

    return leaves, _walk(tree, "", is_leaf, number)


def unflatten(template: Any, leaves: Sequence[Any]) -> Any:
    return _walk(template, "", lambda node: type(node) is int, lambda _, position: leaves[position])


def _walk(node: Any, path: str, is_leaf: Callable[[Any], bool], visit: Callable[[str, Any], Any]) -> Any:
    if is_leaf(node):
        return visit(path, node)
    if isinstance(node, Mapping):
        prefix = f"{path}." if path else ""
        return {key: _walk(child, f"{prefix}{key}", is_leaf, visit) for key, child in node.items()}
    children, structure = jax.tree.flatten_with_path(node, is_leaf=lambda child: child is not node)
    if children and not children[0][0]:
        return visit(path, node)
    paths = [(path + jax.tree_util.keystr(keys)).lstrip(".") for keys, _ in children]
    walked = [_walk(child, p, is_leaf, visit) for p, (_, child) in zip(paths, children, strict=True)]
    return jax.tree.unflatten(structure, walked)


def take[Record](record: Record, index: Any) -> Record:
    """The entries at `index` of every array in a record."""
    index = _positions(index)
    return jax.tree.map(lambda field: rows(field, index), record)


def rows(array: Any, index: Any) -> Any:
    # NumPy's `take` is several times as fast as its indexing, but first copies an array that has gaps or repeats.
    is_plain = type(index) is type(array) is np.ndarray and index.ndim == 1 and array.flags.c_contiguous
    return array.take(index, 0) if is_plain else array[index]


def column[Record](table: Record, chosen: Any) -> Record:
    """From a record with two leading axes, the chosen entry of each row."""
    each = chosen.__array_namespace__().arange(len(chosen))
    return jax.tree.map(lambda field: field[each, chosen], table)


def where[Record](marked: Any, record: Record, otherwise: Record) -> Record:
    """The marked rows of one record, and the rest of another."""

    def of_field(a: Any, b: Any) -> Any:
        return marked.__array_namespace__().where(marked.reshape(-1, *[1] * (b.ndim - 1)), a, b)

    return jax.tree.map(of_field, record, otherwise)


def put[Record](record: Record, index: Any, entries: Record) -> None:
    """Overwrite the entries at `index` of every array in a record."""
    index = _positions(index)
    for field, values in zip(jax.tree.leaves(record), jax.tree.leaves(entries), strict=True):
        field[index] = values


def _positions(index: Any) -> Any:
    """A mask would be searched again for each field."""
    return np.flatnonzero(index) if isinstance(index, np.ndarray) and index.dtype == bool and index.ndim == 1 else index


def concatenate[Record](records: Sequence[Record], axis: int = 0) -> Record:
    if len(records) == 1:
        return records[0]
    return jax.tree.map(lambda *fields: xp.concatenate(fields, axis), *records)


def spans(total: int, size: int) -> Iterator[slice]:
    """Consecutive slices of at most `size` that cover `range(total)`."""
    return (slice(begin, min(begin + size, total)) for begin in range(0, total, size))


def full_spans(total: int, size: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Each of `spans`, and an index of exactly `size` for it, so that one compiled program serves them all.

    The last repeats a real entry, since a loop in a user's function might never end on zeros.
    """
    return ((span, np.minimum(span.start + np.arange(size), span.stop - 1)) for span in spans(total, size))
