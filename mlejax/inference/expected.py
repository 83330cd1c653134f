"""The expected information: exact where the model gives it, and otherwise the mean observed one of simulated data."""

import jax
import numpy as np

from mlejax.inference.fitted import Site
from mlejax.inference.replicates import replicates
from mlejax.inference.simulation import Simulation
from mlejax.likelihood.curvatures import recurved
from mlejax.runner.engine import Engine

_ROUNDS = [16, 64, 256, 1024, 4096, 16384]
_RELATIVE_ERROR = 0.005


def expected_information(site: Site, values: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """At the natural `values`, along the columns of `directions`."""
    if site.formula.fisher is None:
        return _by_simulation(site, values, directions)
    problem, part = site.problem.on_natural_scale(), site.part
    objective, captured = recurved(
        "scoring", site.formula, part.traced, problem.starts.layout, part.datasets, None, part.fisher
    )
    job = problem.job(part, site.session)._replace(objective=objective, captured=jax.device_put(captured))
    return along(Engine(job, site.dataset, site.options.tol).evaluate(values).information, directions)


def _by_simulation(site: Site, values: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Datasets are drawn until the mean of each diagonal element is known to half a percent."""
    simulation, size = Simulation.of(site, 'cov="expected" without fisher='), directions.shape[2]
    total, squares = np.zeros((len(site), size, size)), np.zeros((len(site), size))
    draws, pending = np.zeros(len(site), int), np.arange(len(site))
    for done, wanted in zip([0, *_ROUNDS], _ROUNDS, strict=False):
        for owner, number in replicates(site[pending], range(done, wanted)):
            each, owner = site[pending[owner]], pending[owner]
            problem = each.problem_on(*simulation.draw(each, values[owner], number, site.options.seed), each.point)
            problem = problem.on_natural_scale()
            job = problem.job(problem.parts[0], site.session, rewrite=site.options.rewrite)
            at = Engine(job, np.arange(len(owner)), site.options.tol).evaluate(values[owner])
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
