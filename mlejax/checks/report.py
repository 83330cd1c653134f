"""`model.check`: a report on the density itself, before any fit."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mlejax.base.wording import listing
from mlejax.checks.debugger import explain, highest_order
from mlejax.compiler import smoothing
from mlejax.compiler.graph import Node
from mlejax.compiler.source import line_of
from mlejax.engine.runs import Engine
from mlejax.solvers.common import EPS
from mlejax.verdicts.findings import elements_moved_by

_MOST_COORDINATES = 200
"""Each costs a batch of evaluations, so of more only a spread is tested."""
_STEPS = 10.0 ** -np.arange(2, 10)
_AGREEMENT = 1e-4
"""A central difference at the best of `_STEPS` is good to more than this, and a wrong rule is off by far more."""


@dataclass(frozen=True, repr=False)
class Report:
    """What `Model.check` found. `problems` would spoil a fit, and `ok` says that there are none. `notes` are advice.

    Examples:
        >>> report = ml.models.exponential().check([1.0, -3.0])
        >>> report.ok, "row 1" in report.problems[0]
        (False, True)
    """

    loglik: float
    problems: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def ok(self) -> bool:
        """Whether there are no problems."""
        return not self.problems

    def __repr__(self) -> str:
        verdict = "No problems found: its derivatives agree with numerical ones." if self.ok else ""
        lines = [f"The log-likelihood at the start is {self.loglik:.10g}. {verdict}"]
        lines += [f"Problem: {problem}" for problem in self.problems] + [f"Note: {note}" for note in self.notes]
        return "\n".join(textwrap.fill(line, 100, subsequent_indent="  ") for line in lines)


def check_density(engine: Engine, start: np.ndarray) -> Report:
    """`engine` has one run."""
    quantity = highest_order(engine)
    loglik = float(engine.evaluate(start[None], quantity).value[0])
    if cause := explain(engine, start):
        return Report(loglik, (cause,), tuple(_notes_on_the_program(engine)))
    # Starts are often special: zeros that hide a term, or a tie with the data.
    nearby = start + 0.01 * np.random.default_rng(0).uniform(0.5, 1, start.shape) * np.maximum(np.abs(start), 0.1)
    point = nearby if engine.evaluate(nearby[None], quantity).is_finite().all() else start
    notes = (*_unused_parameters(engine, point, quantity), *_notes_on_the_program(engine))
    return Report(loglik, tuple(_wrong_derivatives(engine, point, quantity)), notes)


def _names(engine: Engine, point: np.ndarray, coordinates: np.ndarray) -> str:
    return listing(np.array(engine.layout.schema.names)[elements_moved_by(engine, point[None], coordinates[None])[0]])


def _wrong_derivatives(engine: Engine, point: np.ndarray, quantity: str) -> Iterator[str]:
    """A derivative is right if central differences of the order below agree with it at any of several steps."""
    at = engine.evaluate(point[None], quantity)
    wrong = np.zeros((2, len(point)), bool)
    for j in np.unique(np.linspace(0, len(point) - 1, _MOST_COORDINATES).astype(int)):
        steps = _STEPS * max(abs(point[j]), float(engine.layout.logarithmic[j]), 1e-3)
        trials = np.tile(point, (2 * len(steps), 1))
        trials[:, j] += np.concatenate([steps, -steps])
        around = engine[np.zeros(len(trials), int)].evaluate(trials, quantity)
        up, down = np.split(around.value, 2)
        error = np.abs((up - down) / (2 * steps) - at.score[0, j])
        allowed = _AGREEMENT * abs(at.score[0, j]) + 100 * EPS * at.magnitude[0] / steps[2]
        wrong[0, j] = np.isfinite(error).any() and not (error <= allowed).any()
        if at.information is not None:
            up, down = np.split(around.score, 2)
            sizes = np.sqrt(np.abs(at.information.diagonal()[0]))
            error = np.abs((down - up) / (2 * steps[:, None]) - at.information.full()[0, j])
            allowed = (
                _AGREEMENT * (sizes * sizes[j] + np.abs(at.information.full()[0, j])) + 1e-12 * np.abs(up) / steps[2]
            )
            wrong[1, j] = np.isfinite(error).all(1).any() and not (error <= allowed).all(1).any()
    for name, coordinates in zip(("score", "information"), wrong, strict=True):
        if coordinates.any():
            yield (
                f"The {name} for {_names(engine, point, coordinates)} disagrees with finite differences. Look for "
                "a wrong custom derivative, stop_gradient, rounding to integers, or float32 arithmetic."
            )


def _unused_parameters(engine: Engine, point: np.ndarray, quantity: str) -> Iterator[str]:
    at = engine.evaluate(point[None], quantity)
    unused = (at.score[0] == 0) & (True if at.information is None else (at.information.full()[0] == 0).all(0))
    if unused.any():
        yield f"The log-likelihood does not change with {_names(engine, point, unused)}: unused, so not identified."


def _notes_on_the_program(engine: Engine) -> Iterator[str]:
    density = engine.job.objective.density
    graph = density.graph

    def lines(nodes: list[Node]) -> str:
        return listing(dict.fromkeys(map(line_of, nodes)), 3)

    narrow = [n for n in graph.all_nodes() if any(each.is_float and each.dtype.itemsize < 8 for each in n.inputs)]
    if narrow:
        yield (
            f"There are float32 constants or arithmetic at {lines(narrow)}, good to only 7 digits. An array made "
            "with jnp before mlejax was imported is float32."
        )
    if kinks := [node for node in smoothing.kinks(graph, density.parameters) if not _is_guard(node)]:
        yield f"There may be a kink at {lines(kinks)}. A parameter whose maximum is at a kink has no standard error."


def _is_guard(node: Node) -> bool:
    """Whether a choice only gives a fixed infinity or NaN outside the domain."""

    def is_infinite(each: Node) -> bool:
        if each.name == "literal":
            return not np.isfinite(each.params["value"])
        return each.name in ("broadcast_in_dim", "neg") and is_infinite(each.inputs[0])

    return any(map(is_infinite, node.inputs))
