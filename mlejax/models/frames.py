"""Let a model of plain numbers or vectors also take a frame of them."""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from mlejax.distribution import Distribution


def stacked(columns: Any, xp: Any = jnp) -> Any:
    """A frame's columns side by side on a last axis. An array is left as it is."""
    if not isinstance(columns, Mapping):
        return columns
    return xp.stack([xp.asarray(1.0 * column) for column in columns.values()], axis=-1)


def labels(columns: Any) -> list[Any] | None:
    return list(columns) if isinstance(columns, Mapping) else None


def only(row: Any) -> Any:
    if isinstance(row, Mapping) and len(row) != 1:
        raise ValueError(f"This model is for one column, but the data have {list(row)}. Pass one of them.")
    return next(iter(row.values())) if isinstance(row, Mapping) else row


def of_numbers(
    logpdf: Callable[..., Any], params: Any, draw: Callable[..., Any], starts: Callable[..., Any], **tails: Any
) -> Distribution:
    """`draw(key, params)` gives one value. `starts(x)` takes an array [datasets, rows]."""

    def sample(key: Any, p: Any, row: Any) -> Any:
        return dict.fromkeys(row, draw(key, p)) if isinstance(row, Mapping) else draw(key, p)

    def from_data(data: Any) -> Any:
        return starts(np.asarray(only(data), float).reshape(len(only(data)), -1))

    return Distribution(lambda p, row: logpdf(p, only(row)), params, sample, starts=from_data, **tails)


def like(row: Any, vector: Any) -> Any:
    """A vector in the form of the row."""
    return dict(zip(row, vector, strict=True)) if isinstance(row, Mapping) else vector
