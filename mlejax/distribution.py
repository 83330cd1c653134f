"""A model that also knows its distribution function, so that it can be censored and truncated."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from mlejax.base.options import Function
from mlejax.model import Model


class Tails(NamedTuple):
    """Both functions take the parameters and a value or, if `response` is its name there, a row."""

    logcdf: Function
    logsf: Function
    response: str | None
    continuous: bool

    @classmethod
    def of(
        cls, logcdf: Function | None, logsf: Function | None, response: str | None, continuous: bool = False
    ) -> "Tails":
        if (known := logcdf or logsf) is None:
            raise ValueError("A distribution function is needed: give logcdf, logsf or both.")

        def complement(params: Any, x: Any) -> jax.Array:
            other = known(params, x)
            near_one = other > -0.7
            small, large = jnp.where(near_one, other, -1.0), jnp.where(near_one, -1.0, other)
            return jnp.where(near_one, jnp.log(-jnp.expm1(small)), jnp.log1p(-jnp.exp(large)))

        return cls(logcdf or complement, logsf or complement, response, continuous)

    def at(self, row: Any, x: Any) -> Any:
        return x if self.response is None else {**row, self.response: x}

    def value(self, row: Any) -> Any:
        if self.response is not None:
            return row[self.response]
        if not isinstance(row, Mapping | tuple):
            return row
        if len(row) > 1:
            raise ValueError("The rows have several columns, so ml.truncated needs value= or response= to name one.")
        return next(iter(row.values() if isinstance(row, Mapping) else row))


class Distribution(Model):
    """A `Model` with `logcdf(params, x)`, `logsf(params, x)` or both. The other arguments are those of `Model`.

    If the functions take a whole row instead of x, as in a regression, `response` is the name that x has in it.
    `continuous` says that no single value has a probability of its own.

    Examples:
        >>> waits = ml.Distribution(
        ...     lambda rate, x: jnp.log(rate) - rate * x, ml.positive(1.0), logsf=lambda rate, x: -rate * x
        ... )
        >>> fit = ml.censored(waits, lower="time", event="seen").fit({"time": [1.0, 3.0], "seen": [1, 0]})
        >>> print(f"{fit.params:.2f}")  # events over time at risk
        0.25
    """

    tails: Tails | None = None

    def __init__(
        self,
        logpdf: Function,
        params: Any,
        sample: Function | None = None,
        *,
        logcdf: Function | None = None,
        logsf: Function | None = None,
        response: str | None = None,
        continuous: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(logpdf, params, sample, response=response or ("" if logcdf or logsf else None), **options)
        self._extra = options.get("extra")
        self.tails = Tails.of(logcdf, logsf, response, continuous) if logcdf or logsf else None

    def _with_density(
        self, logpdf: Function, view: Function, sample: Function | None, keep_tails: bool = True
    ) -> "Distribution":
        """The same parameters for other rows. `view` makes data of those look like this model's, to find the starts."""
        params, starts = (definition := self._definition).params, definition.starts
        model = Distribution(logpdf, 0.0, sample, extra=self._extra)
        model._definition = definition._replace(
            kind=model._definition.kind,
            params=(lambda data: params(view(data))) if callable(params) else params,
            starts=starts and (lambda data: starts(view(data))),
            response=None,
        )
        model.tails = self.tails if keep_tails else None
        return model
