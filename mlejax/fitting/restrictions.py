"""Penalties and constraints, traced and laid out for the engine."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.base.options import Options
from mlejax.base.penalties import Norm, Prior, constraints_in
from mlejax.data.datasets import Datasets
from mlejax.engine.runs import Engine
from mlejax.fitting.coefficients import spreads
from mlejax.objective.quantities import Quantity, element, trace_quantity
from mlejax.objective.terms import AddedTerm, Lagrangian, Term
from mlejax.parameters.schema import Schema, named_values


class Restrictions(NamedTuple):
    """`ridge` and `lasso` are strengths for each element, with a row for each run or one for all.

    `constrained` gives the constraints' values, which `is_equality` describes, and then the elements in `shrunk`.
    """

    ridge: np.ndarray
    lasso: np.ndarray
    prior: Quantity | None
    constrained: Quantity | None
    is_equality: np.ndarray
    shrunk: np.ndarray
    spreads: np.ndarray

    @classmethod
    def of(
        cls, penalties: Sequence[Sequence[Norm | Prior]], options: Options, schema: Schema, spreads: np.ndarray
    ) -> "Restrictions":
        """`penalties` has a list for each run, or one for all. They must have the same priors."""
        ridge, lasso = (np.array([strengths(each, power, schema, spreads) for each in penalties]) for power in (2, 1))
        shrunk, constraints, is_equality = np.flatnonzero(lasso.any(0)), constraints_in(options.constraints), []
        if (constraints or shrunk.size) and options.is_first_order:
            raise ValueError('ml.l1 and constraints= need second derivatives. Use method="newton".')

        def constrained(params: Any) -> jax.Array:
            values = [_flat(constraint.function(params)) for constraint in constraints]
            for constraint, value in zip(constraints, values, strict=True):
                is_equality.extend([constraint.is_equality] * len(value))
            return jnp.concatenate(values + _runs_of_elements(params, shrunk))

        prior = trace_prior(penalties[0], schema)
        limited = trace_quantity(constrained, schema) if constraints or shrunk.size else None
        return cls(ridge, lasso, prior, limited, np.array(is_equality, bool), shrunk, spreads)

    @property
    def penalty(self) -> str | None:
        return "lasso" if self.shrunk.size else "smooth" if self.prior or self.ridge.any() else None

    @property
    def constraints(self) -> str | None:
        return None if not self.is_equality.size else "equalities" if self.is_equality.all() else "inequalities"

    def applied_to(self, engine: Engine) -> Engine:
        count, inequalities = len(engine.dataset), ~self.is_equality

        def by_run(array: np.ndarray) -> np.ndarray:
            return np.broadcast_to(array, (count, array.shape[-1]))

        engine = engine.plus(*smooth_terms(by_run(self.ridge) if self.ridge.any() else None, self.prior))
        if not self.constrained:
            return engine
        # A multiplier is free for an equality, positive for an inequality, and within the strength for the lasso.
        strength, infinite = by_run(self.lasso[:, self.shrunk]), by_run(np.full(len(inequalities), np.inf))
        lo, hi = np.hstack([np.where(inequalities, 0.0, -infinite), -strength]), np.hstack([infinite, strength])
        return replace(engine, lagrangian=Lagrangian(self.constrained, lo, hi))

    def cost(self, values: np.ndarray) -> np.ndarray:
        """What the penalties subtract from the log-likelihood."""
        norms = (self.ridge * values**2 + self.lasso * np.abs(values)).sum(1)
        return norms - self.prior.values(values)[:, 0] if self.prior else norms

    def stiffness(self, values: np.ndarray, cov: np.ndarray) -> np.ndarray:
        """The trace of the covariance times the Hessian of `cost`: the degrees of freedom that the penalties take."""
        taken = (2 * self.ridge * cov.diagonal(0, 1, 2)).sum(1)
        if not self.prior:
            return taken
        return taken - np.where(cov == 0, 0.0, self.prior.hessians(values) * cov).sum((1, 2))


def smooth_terms(ridge: Any, prior: Quantity | None) -> tuple[AddedTerm, ...]:
    """What a ridge with these strengths and a prior add to the objective. Either may be None."""
    squares = () if ridge is None else (AddedTerm(Term(_squares, None), (), ridge),)
    return (*squares, AddedTerm(Term(_itself, prior.function), prior.captured, ())) if prior else squares


def spreads_for(penalties: Sequence[Norm | Prior], schema: Schema, datasets: Datasets) -> np.ndarray:
    norms = [penalty for penalty in penalties if isinstance(penalty, Norm)]
    return spreads(schema, datasets, any(norm.standardize for norm in norms)) if norms else np.ones(schema.elements)


def trace_prior(penalties: Sequence[Norm | Prior], schema: Schema) -> Quantity | None:
    priors = [penalty.log_prior for penalty in penalties if isinstance(penalty, Prior)]
    return trace_quantity(lambda params: sum(_flat(each(params)).sum() for each in priors), schema) if priors else None


def strengths(penalties: Sequence[Norm | Prior], power: int, schema: Schema, spreads: Any) -> Any:
    """For each element. A strength, and the spreads of the coefficients' columns, may be JAX tracers."""
    total: Any = np.zeros(schema.elements)
    for penalty in (each for each in penalties if isinstance(each, Norm) and each.power == power):
        if penalty.on is None and sum(leaf.kind != "fixed" for leaf in schema.leaves) > 1:
            names = [leaf.name for leaf in schema.leaves]
            raise ValueError(f"This model has several parameters, so ml.l{power} needs on=, with some of {names}.")
        on = [leaf.name for leaf in schema.leaves if leaf.kind != "fixed"] if penalty.on is None else penalty.on
        on = [on] if isinstance(on, str) else on
        chosen = np.isin(np.arange(schema.elements), schema.positions(on, "on="))
        known = all(
            leaf.columns or not chosen[span].any() for leaf, span in zip(schema.leaves, schema.spans, strict=True)
        )
        if penalty.standardize and not known:
            raise ValueError("standardize=True needs parameters whose columns are known: see ml.coefficients.")
        by_itself = np.isin(schema.names, [*on, *(name.replace(", ", ",") for name in on)])
        shares = spreads**power if penalty.standardize else 1.0 * (spreads != 0)
        total = total + penalty.strength * chosen * (shares + (spreads == 0) * by_itself)
    return total


def _flat(result: Any) -> jax.Array:
    arrays = [jnp.asarray(value).ravel() for _, value in named_values(result)[0]]
    if not arrays or any(array.dtype == bool for array in arrays):
        raise ValueError("A prior or a constraint must give numbers. For a >= b, write ml.at_least(lambda p: a - b).")
    return jnp.concatenate(arrays).astype(float)


def _runs_of_elements(params: Any, positions: np.ndarray) -> list[jax.Array]:
    """As slices, whose derivatives are cheaper than those of an index."""
    runs = np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1) if positions.size else []
    return [element(params, slice(run[0], run[-1] + 1)) for run in runs]


def _squares(flat: jax.Array, strength: jax.Array) -> jax.Array:
    # An element that is spared may be too large to square. Short of that, a strength of 0 still has its derivative.
    return -(strength * jnp.where((strength > 0) | (jnp.abs(flat) < 1e150), flat, 0.0) ** 2).sum()


def _itself(flat: jax.Array, _: Any) -> jax.Array:
    return flat.sum()
