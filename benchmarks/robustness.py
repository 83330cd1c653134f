"""How often each tool reaches the maximum from a poor start, and how often it claims one that is not there.

Usage: python -m benchmarks.robustness nist FOLDER
       python -m benchmarks.robustness random [STARTS [STARTS_FOR_PEERS]]
"""

import sys
import warnings
from collections import Counter

import jax
import numpy as np

import mlejax as ml
from benchmarks.nist_problems import MEANS, read_problem
from benchmarks.tools import Unconstrained, in_fresh_process, print_header, print_row
from tests.reference_fits import ANSWERS, reference

TOOLS = ["mlejax", "SciPy BFGS", "optimistix BFGS"]


def peers(model, data):
    """For each peer, a function from a start to its end point and whether it claims success."""
    return [model.scipy_bfgs(data), jax.jit(lambda start: model.optimistix_bfgs(start, data, 1e-8, 2000))]


def maximum_test(model, data):
    """A test by plain autodiff: the Hessian is definite, and a Newton step would gain less than 1e-3."""
    derivatives = jax.jit(lambda u: (jax.grad(model.cost)(u, data), jax.hessian(model.cost)(u, data)))

    def is_maximum(point):
        gradient, hessian = map(np.asarray, derivatives(point))
        scale = np.sqrt(np.abs(hessian.diagonal()))
        gradient, hessian = gradient / scale, hessian / np.outer(scale, scale)
        if not np.isfinite(hessian).all():
            return False
        curvatures, directions = np.linalg.eigh(hessian)
        return bool(curvatures[0] > 0 and ((gradient @ directions) ** 2 / curvatures).sum() < 2e-3)

    return is_maximum


def nist_problem(folder, name):
    problem, counts = read_problem(folder, name), Counter()
    model = Unconstrained(problem.logpdf, {"b": problem.starts[0], "sigma": ml.positive(1.0)})
    solvers, is_maximum = peers(model, problem.data), maximum_test(model, problem.data)
    for start in problem.starts:
        fit = ml.Model(problem.logpdf, {"b": start, "sigma": ml.positive(1.0)}).fit(problem.data)
        ours = np.append(fit.params["b"], np.log(fit.params["sigma"])), fit.converged
        for tool, (point, claimed) in zip(
            TOOLS, [ours, *(solve(np.append(start, 0)) for solve in solvers)], strict=True
        ):
            solved = problem.is_solved(np.asarray(point[:-1]), -float(model.cost(point, problem.data)))
            counts[tool, "solved"] += solved
            counts[tool, "false"] += bool(claimed) and not solved and not is_maximum(point)
    return counts


def nist(folder):
    counts = sum((nist_problem(folder, name) for name in MEANS), Counter())
    print_header(f"NIST's nonlinear regressions, {2 * len(MEANS)} runs", "Tool", "Solved", "False claims")
    for tool in TOOLS:
        print_row(tool, counts[tool, "solved"], counts[tool, "false"])


def random_starts(name, count, for_peers):
    """Free coordinates have either sign and a size from 0.01 to 100. Logarithms and logits run from -7 to 7."""
    problem, rng = reference(name), np.random.default_rng(0)
    model = Unconstrained(problem.logpdf, problem.params, problem.joint)
    shape = (count, len(model.start))
    free = rng.choice([-1, 1], shape) * 10 ** rng.uniform(-2, 2, shape)
    starts = np.where(model.layout.logarithmic, rng.uniform(-7, 7, shape), free)
    if name == "mvn_iris":
        # Correlations so near 1 would make a start that is singular in floating point.
        starts[:, -6:] /= 4

    copies = jax.tree.map(lambda array: np.broadcast_to(array, (count, *array.shape)), problem.data)
    fits = problem.model().fit_many(copies, start=model.layout.schema.unflatten(model.natural(starts)))
    values = np.column_stack([np.reshape(leaf, (count, -1)) for leaf in fits.params.values()])
    ends = [(model.layout.unconstrain(values, model.spec.repeat(count, axis=0)), fits.converged)]
    ends += [tuple(zip(*map(solve, starts[:for_peers]), strict=True)) for solve in peers(model, problem.data)]

    cost, is_maximum = jax.jit(lambda u: model.cost(u, problem.data)), maximum_test(model, problem.data)
    results = []
    for points, claims in ends:
        reached = np.array([abs(cost(point) + ANSWERS[name]["loglik"]) < 1e-3 for point in points])
        false = sum(not is_maximum(points[i]) for i in np.flatnonzero(np.array(claims) & ~reached))
        results.append((reached.mean(), false))
    return np.array(results)


def random(count=1000, for_peers=1000):
    title = f"Share of random starts that reach the maximum (false claims), of {count} and for the peers {for_peers}"
    print_header(title, "Fit", *TOOLS)
    total = 0
    for name in ANSWERS:
        results = in_fresh_process(random_starts, name, int(count), int(for_peers))
        print_row(name, *(f"{share:.1%} ({false:.0f})" for share, false in results))
        total += results
    print_row("All", *(f"{share / len(ANSWERS):.1%} ({false:.0f})" for share, false in total))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"nist": nist, "random": random}[sys.argv[1]](*sys.argv[2:])
