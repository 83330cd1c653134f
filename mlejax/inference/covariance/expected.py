"""The expected information: exact where the model gives it, and otherwise the mean observed one of simulated data."""

import numpy as np

from mlejax.inference.fitted import Subset
from mlejax.inference.replicates import replicates
from mlejax.inference.simulation import sampler_of, simulated_columns, with_draws

_ROUNDS = [16, 64, 256, 1024, 4096, 16384]
"""The numbers of datasets after which the error is looked at."""
_RELATIVE_ERROR = 0.005
"""Of each diagonal element, which leaves a standard error right to well within 1%."""


def expected_information(subset: Subset, values: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """At the natural `values`, along the columns of `directions`."""
    if subset.part.fisher is None:
        return _by_simulation(subset, values, directions)
    engine = subset.likelihood(natural=True, approximation="scoring", rewrite=False).approximate()
    return engine.evaluate(values).information.along(directions)


def _by_simulation(subset: Subset, values: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Datasets are drawn until the mean of each diagonal element is known to half a percent."""
    sampler, size = sampler_of(subset, 'cov="expected" without fisher='), directions.shape[2]
    total, squares = np.zeros((len(subset), size, size)), np.zeros((len(subset), size))
    draws, pending = np.zeros(len(subset), int), np.arange(len(subset))
    for done, wanted in zip([0, *_ROUNDS], _ROUNDS, strict=False):
        for owner, number in replicates(subset[pending], range(done, wanted)):
            each, owner = subset[pending[owner]], pending[owner]
            columns = simulated_columns(sampler, each, values[owner], number, subset.options.seed)
            problem = each.problem_on(*with_draws(each, columns), each.point)
            information = (
                each.likelihood(problem, natural=True).evaluate(values[owner]).information.along(directions[owner])
            )
            np.add.at(total, owner, information)
            np.add.at(squares, owner, information.diagonal(0, 1, 2) ** 2)
        draws[pending] = wanted
        means = total[pending].diagonal(0, 1, 2) / wanted
        errors = np.sqrt(np.maximum(squares[pending] / wanted - means**2, 0) / wanted)
        if not (pending := pending[(errors > _RELATIVE_ERROR * np.abs(means)).any(1)]).size:
            break
    return total / draws[:, None, None]
