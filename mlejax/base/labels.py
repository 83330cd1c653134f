"""The one rule for labels: what carries them is matched by them, or refused."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mlejax.base.wording import listing

Axes = tuple[tuple[str, ...] | None, ...]


class Labelled(np.ndarray):  # type: ignore[misc]
    """Estimates that know the labels of their last axes, and how their fit coded its formulas.

    Both last through a copy. What is cut or computed from them is plain numbers.
    """

    labels: Axes = ()
    codings: Mapping[str, Any] | None = None

    @staticmethod
    def of(values: np.ndarray, labels: Axes, codings: Mapping[str, Any] | None) -> "Labelled":
        result = values.view(Labelled)
        result.labels, result.codings = labels, codings
        return result

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array if array is self else array[()] if return_scalar else np.asarray(array)

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def copy(self, order: Any = "C") -> "Labelled":
        return Labelled.of(np.array(self, order=order), self.labels, self.codings)

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> "Labelled":
        return self.copy()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return Labelled.of, (np.array(self), self.labels, self.codings)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def index_of(value: Any) -> Any:
    """The index of a pandas series or frame, and otherwise None."""
    pandas = sys.modules.get("pandas")
    return value.index if pandas is not None and isinstance(value, pandas.Series | pandas.DataFrame) else None


def only_counts(index: Any) -> bool:
    """Whether an index is 0, 1, 2 and so on, as pandas gives to what has no labels."""
    return bool(index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index))))


def labels_of(value: Any) -> Axes:
    """The labels of an array's last axes."""
    if index_of(value) is not None:
        return tuple(None if only_counts(axis) else tuple(map(str, axis)) for axis in value.axes)
    return value.labels if isinstance(value, Labelled) else ()


def places_of(given: Sequence[str], known: Sequence[str], what: str) -> np.ndarray:
    """Where each given label is among the known ones."""
    place = {label: number for number, label in enumerate(known)}
    if unknown := [label for label in given if label not in place]:
        raise ValueError(
            f"{what} has the labels {listing(unknown)}, which are not among {listing(known)}. To match by position, "
            "pass np.asarray of it."
        )
    if len(set(given)) < len(given):
        raise ValueError(f"{what} has a label twice.")
    return np.array([place[label] for label in given], int)


def require_same_rows(indexes: Sequence[Any], paired: bool = True) -> None:
    """pandas matches rows by index and NumPy by position, so where the two would differ neither is assumed.

    Arrays that need not be `paired` may be samples with no row in common.
    """
    first: dict[int, Any] = {}
    for index in indexes:
        other = first.setdefault(len(index), index)
        if not index.equals(other) and (paired or index.isin(other).any()):
            how = "in different orders" if index.isin(other).all() else "with different labels"
            raise ValueError(
                f"Two pandas objects have their index {how}, so it is unclear which rows belong together. Put them in "
                "one frame first, or use .to_numpy() to match rows by position."
            )
