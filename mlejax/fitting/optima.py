"""The distinct maxima that the runs of each dataset have found."""

from typing import Any

import numpy as np

from mlejax.base import trees
from mlejax.base.arrays import jit_on_device, xp
from mlejax.base.estimates import Estimates, Optima
from mlejax.base.selections import among, until_done
from mlejax.engine.agreement import same_level
from mlejax.engine.runs import Engine


class OptimaCollector:
    """Two runs found the same maximum if they are level and, unless `by_level`, within a tenth of a standard error."""

    def __init__(self, elements: int, by_level: bool) -> None:
        self._found, self._by_level = [Optima.none(elements)], by_level

    def add(self, engine: Engine, position: np.ndarray, runs: Estimates) -> None:
        """A `Report` for the search."""
        values, reach = _places(engine, runs, self._by_level)
        brief = Estimates(objective=runs.objective, rounding=runs.rounding, ending=runs.ending, values=values)
        reached = runs.reached
        among(engine, reached.any(1), self._add_all, reached, position, brief, reach)

    def optima(self) -> Optima:
        every = trees.concatenate(self._found)
        return trees.take(every, np.argsort(every.dataset, kind="stable"))

    def _add_all(self, engine: Engine, pending: np.ndarray, *args: Any) -> np.ndarray:
        return until_done(engine, self._add_the_highest, pending.shape[1], pending, *args)

    def _add_the_highest(self, engine: Engine, pending: np.ndarray, *args: Any) -> tuple[np.ndarray, np.ndarray]:
        highest, pending = _highest(pending, *args)
        self._found.append(engine.fetched(highest))
        return pending, ~pending.any(1)


@jit_on_device
def _places(engine: Engine, runs: Estimates, by_level: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each run's values, and how far from them another may be. That is NaN for an element that does not count."""
    point, on_limit = (each.reshape(runs.ending.size, each.shape[2]) for each in (runs.point, runs.on_limit))
    values = engine.layout.snapped(point, xp.repeat(engine.spec, runs.ending.shape[1], 0), on_limit)
    values = values.reshape(runs.unknown.shape)
    if runs.cov.size:
        reach = xp.sqrt(runs.cov.diagonal(0, 2, 3)) / 10
    else:
        reach = 1e-3 * (np.abs(values) + np.abs(values).mean(2, keepdims=True))
    return values, xp.where(runs.unknown | by_level, np.nan, reach)


@jit_on_device
def _highest(
    pending: np.ndarray, position: np.ndarray, runs: Estimates, reach: np.ndarray
) -> tuple[Optima, np.ndarray]:
    """Among the `pending` runs. Also gives those that are left."""
    chosen = xp.where(pending, runs.objective, -np.inf).argmax(1)
    lead, own_reach = trees.column((runs, reach), chosen)
    close = ~(xp.abs(runs.values - lead.values[:, None]) > own_reach[:, None]) | xp.isnan(reach)
    noise = xp.maximum(lead.rounding[:, None], runs.rounding)
    same = pending & close.all(2) & same_level(lead.objective[:, None], runs.objective, noise)
    return Optima(position, lead.values, lead.objective, lead.ending, same.sum(1)), pending & ~same
