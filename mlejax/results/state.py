"""What a result and the objects made from it have in common."""

import inspect
import warnings
from typing import Any, NamedTuple

import numpy as np

from mlejax.base.callers import users_frame
from mlejax.fitting.record import Record
from mlejax.inference.fitted import Fitted
from mlejax.status import FitWarning

quietly = np.errstate(all="ignore")
"""NaN and infinity are ordinary values here, so a public call turns NumPy's warnings of them off."""


def all_quietly[Class: type](cls: Class) -> Class:
    for name, member in list(vars(cls).items()):
        if isinstance(member, property) and member.fget:
            setattr(cls, name, property(quietly(member.fget)))
        elif inspect.isfunction(member) and (name == "__init__" or not name.startswith("_")):
            setattr(cls, name, quietly(member))
    return cls


class ResultState(NamedTuple):
    """`fitted` is None for a result that was loaded or unpickled. `many` says that it is a batch.

    `keys` are the columns that label the datasets, if there are any. `saved_responses` stands in for `fitted`.
    """

    record: Record
    fitted: Fitted | None
    many: bool
    keys: dict[str, np.ndarray] | None = None
    saved_responses: np.ndarray | None = None

    @property
    def responses(self) -> np.ndarray:
        """A digest of each dataset's responses, or 0 where those are not known."""
        if self.saved_responses is not None:
            return self.saved_responses
        return np.zeros(len(self.record.nobs), np.uint64) if self.fitted is None else self.fitted.responses()

    @property
    def key_columns(self) -> dict[str, np.ndarray]:
        """There are none for one fit."""
        return self.keys or ({"dataset": np.arange(len(self.record.nobs))} if self.many else {})

    @property
    def labels(self) -> np.ndarray:
        columns = list(self.key_columns.values())
        if len(columns) == 1:
            return columns[0].view()
        return np.fromiter(zip(*(column.tolist() for column in columns), strict=True), object)

    def chosen(self, datasets: np.ndarray, many: bool) -> "ResultState":
        keys = {name: column[datasets] for name, column in self.key_columns.items()} if many else None
        fitted, saved = (None if each is None else each[datasets] for each in (self.fitted, self.saved_responses))
        return ResultState(self.record.chosen(datasets), fitted, many, keys, saved)

    def shown(self, by_dataset: np.ndarray) -> Any:
        """For one fit, without the axis over the datasets."""
        if self.many:
            return by_dataset
        return by_dataset[0] if by_dataset.ndim > 1 or by_dataset.dtype.kind == "f" else by_dataset.item(0)

    def with_data(self, what: str) -> Fitted:
        if self.fitted is None:
            raise ValueError(
                f"{what} needs the model and its data, which a saved or pickled result does not keep. Give them "
                "again with .attach(model, data)."
            )
        return self.fitted.unchanged()

    def at_supremum(self, what: str) -> Fitted:
        """In a batch, the datasets that are not get NaN instead of an error."""
        if not (self.many or self.record.estimates.reached[0]):
            raise ValueError(f"{what} needs a fit that reached the supremum of its likelihood, and this one did not.")
        return self.with_data(what)

    def __reduce__(self) -> tuple[Any, ...]:
        return ResultState, (self.record, None, self.many, self.keys, self.responses)


def differ_in_responses(a: ResultState, b: ResultState) -> np.ndarray:
    first, second = a.responses, b.responses
    if len(first) != len(second):
        return np.zeros(len(first), bool)
    return (first != second) & (first != 0) & (second != 0)


def warn(message: str) -> None:
    """At the line of the user's call."""
    warnings.warn(message, FitWarning, stacklevel=users_frame()[0])
