"""The expected information: exact where the model gives it, and otherwise the mean observed one of simulated data."""

import jax
import numpy as np

from mlejax.engine.runs import Engine
from mlejax.inference.fitted import Subset
from mlejax.inference.replicates import replicates
from mlejax.inference.simulation import Simulation
from mlejax.objective.approximations import approximate_information

_ROUNDS = [16, 64, 256, 1024, 4096, 16384]
_RELATIVE_ERROR = 0.005


def expected_information(subset: Subset, values: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """At the natural `values`, along the columns of `directions`."""
    if subset.formula.fisher is None:
        return _by_simulation(subset, values, directions)
    problem, part = subset.problem.on_natural_scale(), subset.part
    objective, captured = approximate_information(
        "scoring", subset.formula, part.traced, problem.starts.layout, part.datasets, None, part.fisher
    )
    job = problem.job(part, subset.threads)._replace(objective=objective, captured=jax.device_put(captured))
    return along(Engine(job, subset.dataset, subset.options.tol).evaluate(values).information, directions)


def _by_simulation(subset: Subset, values: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Datasets are drawn until the mean of each diagonal element is known to half a percent."""
    simulation, size = Simulation.of(subset, 'cov="expected" without fisher='), directions.shape[2]
    total, squares = np.zeros((len(subset), size, size)), np.zeros((len(subset), size))
    draws, pending = np.zeros(len(subset), int), np.arange(len(subset))
    for done, wanted in zip([0, *_ROUNDS], _ROUNDS, strict=False):
        for owner, number in replicates(subset[pending], range(done, wanted)):
            each, owner = subset[pending[owner]], pending[owner]
            problem = each.problem_on(*simulation.draw(each, values[owner], number, subset.options.seed), each.point)
            problem = problem.on_natural_scale()
            job = problem.job(problem.parts[0], subset.threads, rewrite=subset.options.rewrite)
            at = Engine(job, np.arange(len(owner)), subset.options.tol).evaluate(values[owner])
            information = along(at.information, directions[owner])
            np.add.at(total, owner, information)
            np.add.at(squares, owner, information.diagonal(0, 1, 2) ** 2)
        draws[pending] = wanted
        means = total[pending].diagonal(0, 1, 2) / wanted
        errors = np.sqrt(np.maximum(squares[pending] / wanted - means**2, 0) / wanted)
        if not (pending := pending[(errors > _RELATIVE_ERROR * np.abs(means)).any(1)]).size:
            break
    return total / draws[:, None, None]


def along(information: np.ndarray, directions: np.ndarray) -> np.ndarray:
    moving = np.asarray(directions.any(2))
    return directions.mT @ np.where(moving[:, :, None] & moving[:, None, :], information, 0.0) @ directions
