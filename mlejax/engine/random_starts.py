"""Other starts. The k-th draw for a dataset depends on the seed, k and that dataset alone, never on the batch."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mlejax.base import trees
from mlejax.base.arrays import jit_on_device, xp
from mlejax.parameters.layout import Layout

_REPAIR_DRAWS = 128
_WAVE = 16
"""Of the `_REPAIR_DRAWS` candidates, so many are tried at a time, nearest first."""
_ADRIFT, _FAR_LOOSER = 30, 1e3
"""A coordinate is adrift if one row leaves it this spread, or this many times that of the best in its array."""


class FirstRun(NamedTuple):
    """The user's start, the point that it led to, and there the spread that one row allows each coordinate."""

    start: np.ndarray
    end: np.ndarray
    spread: np.ndarray
    spec: np.ndarray


@jit_on_device
def restarts(layout: Layout, marks: FirstRun, seed: int, numbers: range) -> np.ndarray:
    """Starts of shape [datasets, draws, coordinates].

    Half are near the first run's end, which has found the scale of the data. The rest range over several orders of
    magnitude around the user's start, in case that run was lost.
    """
    logarithmic = layout.logarithmic
    around_end = _DataScale(layout, marks)
    own = xp.where(marks.start != 0, xp.abs(marks.start), 1.0)
    reached = xp.where(xp.isfinite(marks.spread) & ~logarithmic, xp.abs(marks.end), 0.0)
    draws = []
    for number in numbers:
        rng = np.random.default_rng([seed, number])
        z, width = rng.normal(size=layout.size), rng.uniform(0, 1)
        if number % 2:
            draw = around_end.draw(rng, 1.0 if number % 4 == 1 else 3.0)
        elif number % 4:
            scaled = xp.where(marks.start != 0, marks.start * np.exp(z * (0.5 + 2 * width)), z * 10 ** (-3 * width))
            draw = xp.where(logarithmic, marks.start * (number % 8 == 6) + z * (1 + 3 * width), scaled)
        else:
            size = xp.maximum(own * 10 ** (2 * width - 1), reached.max(1, keepdims=True) * (number % 8 == 0))
            draw = xp.where(logarithmic, marks.start + z + 5 * width, marks.start + z * size)
        draws.append(xp.where(xp.isfinite(draw), draw, marks.start + z))
    return xp.stack(draws, axis=1)


class _DataScale:
    """Draws around the first run's end. An element that it left adrift follows the best determined in its array."""

    def __init__(self, layout: Layout, marks: FirstRun) -> None:
        self._layout, self._given = layout, marks.spec
        anchored = marks.spread < _ADRIFT
        values, logs = layout.constrain(marks.end, marks.spec), []
        self._around: list[Any] = []
        """For each piece, the values to draw around and their spreads, or None if it has only logarithms."""
        for piece in layout.pieces:
            where, own = piece.coordinates, values[:, piece.elements]
            u, start, firm = marks.end[:, where], marks.start[:, where], anchored[:, where]
            if not layout.logarithmic[where].all():
                spreads = piece.transform.spreads(u, piece.spec(marks.spec), marks.spread[:, where])
                best = trees.take(trees.column((own, spreads), spreads.argmin(1)), np.s_[:, None])
                adrift = ~(spreads < _FAR_LOOSER * best[1])
                self._around.append((xp.where(adrift, best[0], own), xp.where(adrift, best[1], spreads)))
                logs.append(u)
                continue
            self._around.append(None)
            if piece.transform.is_elementwise and piece.transform.size:
                lead, is_firm = trees.column((u, firm), marks.spread[:, where].argmin(1))
                start = xp.where(is_firm[:, None], lead[:, None], start)
            logs.append(xp.where(firm if piece.transform.is_elementwise else firm.all(1, keepdims=True), u, start))
        self._logs = xp.hstack(logs)

    def draw(self, rng: np.random.Generator, width: float) -> np.ndarray:
        layout, parts = self._layout, []
        z = width * rng.normal(size=layout.schema.elements)
        logs = self._logs + width / 2 * rng.normal(size=layout.size)
        for piece, around in zip(layout.pieces, self._around, strict=True):
            if around is None:
                parts.append(logs[:, piece.coordinates])
                continue
            drawn = around[0] + around[1] * z[piece.elements]
            drawn = drawn if piece.transform.is_elementwise else xp.sort(drawn)
            parts.append(piece.transform.unconstrain(drawn, piece.spec(self._given)))
        return xp.hstack(parts)


def repairs(layout: Layout, starts: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Candidates for starts at which the likelihood is not finite: close by at first, and then up to 1e16 away."""
    sizes = np.where(starts != 0, np.abs(starts), 1.0)

    def draw(number: int) -> np.ndarray:
        decades = 18 * (number / _REPAIR_DRAWS) ** 1.5 - 1.5
        z = np.random.default_rng([seed, number, 1]).normal(size=layout.size)
        z = (z, np.abs(z), -np.abs(z), z)[number % 4]
        # A start can be too large as well as too small.
        moved = starts + z * sizes * 10**decades if number % 4 < 3 else starts * 10 ** -max(decades, 0.3)
        logs = starts * (number % 8 < 7) + z * (0.3 + 2 * max(decades + 1, 0))
        return np.where(layout.logarithmic, logs, moved)

    for first in range(0, _REPAIR_DRAWS, _WAVE):
        yield np.stack([draw(number) for number in range(first, first + _WAVE)], axis=1)


def retreats(layout: Layout, draws: np.ndarray, safe: np.ndarray) -> Iterator[np.ndarray]:
    """Candidates for restarts at which the likelihood is not finite: ever closer to a start at which it is."""
    draws, safe = (layout.off_bounds(points, np.zeros_like(points), 20.0) for points in (draws, safe))
    for shares in ([0.7, 0.5], [0.3, 0.1], [0.01, 0.001]):
        yield safe[:, None] + np.array(shares)[:, None] * (draws - safe)[:, None]
