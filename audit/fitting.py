"""The only file of the audit that imports mlejax or JAX."""

import warnings
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special, stats

import mlejax as ml
from audit.result import Result

JAX = SimpleNamespace(
    jax=jax,
    stats=stats,
    pi=jnp.pi,
    log=jnp.log,
    exp=jnp.exp,
    sqrt=jnp.sqrt,
    cos=jnp.cos,
    lgamma=special.gammaln,
    i0e=special.i0e,
    ndtr=special.ndtr,
    mean=jnp.mean,
    pick=lambda values, index: values[index],
    scan=lambda step, state, columns: jax.lax.scan(step, state, columns)[1],
)


def build(case):
    """The mlejax model of a case."""
    if case.ready_made:
        return case.ready_made(ml)
    density = case.spelling or case.formula.terms
    params = {name: _declare(param) for name, param in case.formula.params.items()}
    return (ml.Model.joint if case.joint else ml.Model)(lambda p, row: density(JAX, p, row), params)


def fit_batch(case, batch, **options):
    with warnings.catch_warnings(action="ignore", category=ml.FitWarning):
        fits = build(case).fit_many(batch, shared=case.shared or None, progress=False, **options)
    return _results(case, fits, len(fits))


def fit_alone(case, data):
    try:
        with warnings.catch_warnings(action="ignore", category=ml.FitWarning):
            fit = build(case).fit(data, progress=False)
    except ValueError as error:
        # `fit` raises where `fit_many` says INVALID.
        nothing = np.full(len(case.formula.elements), np.nan)
        return Result("INVALID", nothing, nothing, ("",) * len(nothing), np.nan, str(error))
    return _results(case, fit, 1)[0]


def _declare(param):
    start = np.array(param.start, float)
    if param.is_simplex:
        return ml.simplex(start)
    match param.lower, param.upper:
        case 0, 1:
            return ml.unit_interval(start)
        case 0, np.inf:
            return ml.positive(start)
        case lower, upper:
            return ml.interval(start, lower, upper) if np.isfinite(lower) else ml.free(start)


def _results(case, fits, count):
    params, stderr = (
        np.hstack([np.reshape(tree[name], (count, -1)) for name in case.formula.params])
        for tree in (fits.params, fits.stderr)
    )
    verdicts = np.column_stack([np.ravel(fits.verdicts[name]) for name in fits.names]).tolist()
    status, loglik, message = (np.ravel(np.asarray(v, object)) for v in (fits.status, fits.loglik, fits.message))
    return [
        Result(status[i].name, params[i], stderr[i], tuple(verdicts[i]), float(loglik[i]), str(message[i]))
        for i in range(count)
    ]
