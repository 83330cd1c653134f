"""What can be asked of a result. On `Fits`, a call gives NaN for the datasets to which it does not apply."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self, Unpack

import jax.numpy as jnp
import numpy as np

from mlejax.base.labels import places_of
from mlejax.base.options import BatchOptions, Data, FitOptions, check_options
from mlejax.base.robust import Cluster
from mlejax.base.wording import listing
from mlejax.fitting.evaluation import logliks_at
from mlejax.fitting.preparation import read_problem
from mlejax.fitting.problem import definition_of
from mlejax.inference.covariance.choice import clustered, ready_for, with_covariance
from mlejax.inference.hypotheses.wald_test import wald_test
from mlejax.inference.resampling.bootstrap import bootstrap, calibrate, default_resampling
from mlejax.inference.restoring import restore
from mlejax.inference.unobserved import class_probabilities, posteriors
from mlejax.objective.quantities import element
from mlejax.results import profile_results, storage
from mlejax.results.derived import Derived
from mlejax.results.fields import Fields
from mlejax.results.group_effects import Effects
from mlejax.results.profile_results import Contour, Profile, Surface, Target
from mlejax.results.resamples import Bootstrap, Calibration
from mlejax.results.significance import HypothesisTest
from mlejax.results.state import ResultState, all_quietly


@all_quietly
class Result(Fields):
    def with_cov(self, kind: Any) -> Self:
        """The same fit with another covariance: "observed", "expected", "opg", "sandwich", `ml.cluster` or `ml.hac`."""
        fitted = self._state.with_data("with_cov")
        record, fitted = with_covariance(self._record, replace(fitted, problem=ready_for(fitted.problem, kind)), kind)
        if record.notes and not self._state.many:
            raise ValueError(record.notes[0])
        return type(self)(self._state._replace(record=record, fitted=fitted))

    def confint(self, level: float = 0.95, method: str = "wald", names: Any = None) -> tuple[Any, Any]:
        """Lower and upper confidence limits, each shaped like `params`. They respect the parameters' limits.

        Args:
            level: The confidence level.
            method: "wald", "profile" or "bootstrap". A profile interval that does not close ends exactly on the
                parameter's bound, or at infinity. The bootstrap's is the percentile interval of `bootstrap()`.
            names: Parameters or elements, if only some are wanted. The others get NaN.
        """
        chosen = self._record.schema.positions(names, "names=")
        if method == "wald":
            limits = self._interval(level)
        elif method == "profile":
            limits = profile_results.element_limits(self._state, chosen, level)
        elif method == "bootstrap":
            limits = self.bootstrap()._limits(level, "percentile")
        else:
            raise ValueError(f'method must be "wald", "profile" or "bootstrap", not {method!r}.')
        wanted = np.isin(np.arange(self._record.schema.elements), chosen)
        return self._tree(np.where(wanted, limits[0], np.nan)), self._tree(np.where(wanted, limits[1], np.nan))

    def derive(self, g: Callable[[Any], Any]) -> Derived:
        """`g(params)`, which may be a number, an array or a pytree, with its standard errors by the delta method."""
        return Derived(self._state, g)

    def loglik_of(self, data: Data, **options: Unpack[BatchOptions]) -> Any:
        """The log-likelihood of other rows at the estimates, coded as the fit's were.

        `options` are those of the fit that describe the data. A batch needs the same datasets, or with `by=` some of
        its groups, and gives NaN for the rest.
        """
        check_options("loglik_of", options, BatchOptions)
        state, record = self._state, self._record
        definition = (state.fitted or state.with_data("loglik_of")).problem.declared
        assert definition is not None
        for name in definition.columns:
            raise ValueError(
                f"This model's {name} belongs to the rows of its fit. Give it the name of a column instead."
            )
        problem, _ = read_problem(definition, data, options, state.many, record.codings)
        assert problem.collection is not None
        new = ResultState(record, None, state.many, problem.collection.keys)
        wanted = new.labels if new.keys else np.arange(problem.collection.size)
        owners = places_of(wanted.tolist(), state.labels.tolist(), "by=") if new.keys else wanted
        if not new.keys and len(owners) != len(record.nobs):
            raise ValueError(f"The result has {len(record.nobs):,} datasets, and these data {len(owners):,}.")
        if sorted(names := problem.layout.schema.names) != sorted(record.schema.names):
            raise ValueError(f"On these data the model has the parameters {listing(names)}, which are not the fit's.")
        result, order = np.full(len(record.nobs), np.nan), places_of(names, record.schema.names, "The model")
        result[owners] = logliks_at(problem, record.estimates.values[owners][:, order])
        return self._shown(result)

    def wald_test(self, g: Any) -> HypothesisTest:
        """Test that `g(params)` is 0. `g` may also be names that are 0, or a dict of names and their values."""
        if not callable(g):
            nulls = g if isinstance(g, Mapping) else dict.fromkeys([g] if isinstance(g, str) else g, 0.0)
            chosen = [self._record.schema.positions(name, "wald_test") for name in nulls]
            pairs = list(zip(map(np.ravel, nulls.values()), map(len, chosen), strict=True))
            if any(value.size not in (1, size) for value, size in pairs):
                raise ValueError("wald_test needs one value for each name, or one for each of its elements.")
            values = np.concatenate([np.broadcast_to(*pair) for pair in pairs])
            return self.wald_test(lambda params: element(params, np.concatenate(chosen)) - jnp.asarray(values, float))
        if self._record.estimates.cov is None:
            raise ValueError('A Wald test needs a covariance. Use with_cov("observed") first.')
        return HypothesisTest.of("Wald", wald_test(self._record, Derived(self._state, g)._linearised), self._state)

    def profile(self, name: Target, level: float = 0.95, points: int = 41, values: Any = None) -> Profile:
        """The profile likelihood of one element, or of a function of the parameters, with its interval.

        The curve has so many `points`, reaching a little past the interval, unless `values` says where.
        """
        return profile_results.profile(self._state, name, level, points, values)

    def contour(self, a: Target, b: Target, level: float = 0.95, points: int = 60) -> Contour:
        """The edge of the joint profile-likelihood confidence region of two elements or functions."""
        return profile_results.contour(self._state, a, b, level, points)

    def surface(self, a: Target, b: Target, points: int = 41) -> Surface:
        """The log-likelihood on a grid of two elements or functions, maximised over the other parameters."""
        return profile_results.surface(self._state, a, b, points)

    def bootstrap(self, n: int = 2000, kind: Any = None, seed: int = 0) -> Bootstrap:
        """Refit `n` resampled datasets.

        Args:
            n: The number of replicates.
            kind: "rows", "parametric" or `ml.cluster(labels)`. By default it is the clusters of a fit with a cluster
                covariance, parametric for a joint model, and otherwise rows.
            seed: The same seed gives the same replicates.
        """
        fitted = self._state.at_supremum("The bootstrap")
        if isinstance(kind, Cluster):
            fitted, kind = replace(fitted, problem=clustered(fitted.problem, kind)), "clusters"
        kind = kind or default_resampling(fitted)
        return Bootstrap.of(self._state, kind, bootstrap(fitted, n, kind, seed))

    def calibrate(self, n: int = 1000, level: float = 0.95, seed: int = 0) -> Calibration:
        """Simulate `n` datasets from the fit and refit them, to see whether the asymptotics hold at this size."""
        return Calibration(self._state, calibrate(self._state.at_supremum("calibrate"), n, seed), level)

    def class_probabilities(self) -> Any:
        """For `Model.latent`, an array with a row for each row of the data. For a batch, a list of these."""
        results = class_probabilities(self._state.at_supremum("class_probabilities"))
        return results if self._state.many else results[0]

    def effects(self) -> Any:
        """For `Model.mixed`, the groups' `labels`, `mode`, `stderr` and `cov`. For a batch, a list of these."""
        results = [each and Effects(*each) for each in posteriors(self._state.at_supremum("effects"), "effects")]
        return results if self._state.many else results[0]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result, without its model and data, for `ml.load`. The file is replaced whole or not at all."""
        storage.write(path, self._record, self._state.many, self._state.keys, self._state.responses)

    def attach(self, model: Any, data: Data, **options: Unpack[FitOptions]) -> Self:
        """A loaded or unpickled result with its model and data again, for the calls that need them.

        `options` are those of the fit that describe the data, such as `by`, `weights` and `shared`.
        """
        check_options("attach", options, FitOptions)
        fitted = restore(self._record, self._state.many, definition_of(model), data, dict(options))
        record = self._record._replace(codings=fitted.problem.codings)
        return type(self)(self._state._replace(record=record, fitted=fitted))
