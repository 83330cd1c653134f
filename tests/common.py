"""Models that many tests share, since compiling is most of a test's time."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special, stats
from numpy.testing import assert_allclose

import mlejax as ml


def normal_logpdf(p, x):
    return stats.norm.logpdf(x, p["mu"], p["sigma"])


def lognormal_logpdf(p, x):
    return stats.norm.logpdf(jnp.log(x), p["mu"], p["sigma"]) - jnp.log(x)


def logit_logpdf(p, row):
    eta = row["x"] @ p["beta"]
    return row["y"] * eta - jax.nn.softplus(eta)


def linear_logpdf(p, row):
    return stats.norm.logpdf(row["y"], row["x"] @ p["beta"], p["sigma"])


def mixture_logpdf(p, x):
    return special.logsumexp(jnp.log(p["weights"]) + stats.norm.logpdf(x, p["means"], p["sds"]))


def normal_sample(key, p, x):
    return p["mu"] + p["sigma"] * jax.random.normal(key)


def logit_sample(key, p, row):
    return {**row, "y": jax.random.bernoulli(key, jax.nn.sigmoid(row["x"] @ p["beta"]))}


LOCATION_SCALE = {"mu": 0.0, "sigma": ml.positive(1.0)}
normal = ml.Model(normal_logpdf, LOCATION_SCALE, normal_sample)
by_name = ml.Model(lambda p, row: normal_logpdf(p, row["y"]), LOCATION_SCALE)
lognormal = ml.Model(lognormal_logpdf, LOCATION_SCALE)
unit_normal = ml.Model(lambda p, x: stats.norm.logpdf(x, p["mu"]), {"mu": 0.0})
gamma = ml.Model(
    lambda p, x: stats.gamma.logpdf(x, p["shape"], scale=p["scale"]),
    {"shape": ml.positive(1.0), "scale": ml.positive(1.0)},
)
student_t = ml.Model(
    lambda p, x: stats.t.logpdf(x, p["df"], p["mu"], p["sigma"]), {"df": ml.positive(4.0), **LOCATION_SCALE}
)
logit = ml.Model(logit_logpdf, lambda data: {"beta": np.zeros(data["x"].shape[-1])}, logit_sample)
linear = ml.Model(linear_logpdf, lambda data: {"beta": np.zeros(data["x"].shape[-1]), "sigma": ml.positive(1.0)})
mixture = ml.Model(
    mixture_logpdf, {"weights": ml.simplex([0.5, 0.5]), "means": ml.ordered([0, 1]), "sds": ml.positive([1, 1])}
)


def exponential_with(log):
    return ml.Model(lambda p, x: log(p["rate"]) - p["rate"] * x, {"rate": ml.positive(1.0)})


def design(*columns):
    return np.column_stack([np.ones(len(columns[0])), *columns])


def logit_data(rng, n=200):
    x = design(rng.normal(size=n))
    return {"x": x, "y": 1.0 * (rng.uniform(size=n) < 1 / (1 + np.exp(-x @ [0.3, 1.0])))}


def logit_by_irls(x, y):
    """The textbook estimates and covariance."""
    beta = np.zeros(x.shape[1])
    for _ in range(30):
        mean = 1 / (1 + np.exp(-x @ beta))
        cov = np.linalg.inv(x.T * (mean * (1 - mean)) @ x)
        beta = beta + cov @ x.T @ (y - mean)
    return beta, cov


def fit_with_status(status, model, data, **options):
    """A fit that must end with `status`, and give one warning that says so."""
    with pytest.warns(ml.FitWarning, match=status) as warnings:
        fit = model.fit(data, **options)
    assert len(warnings) == 1
    assert fit.status == ml.Status[status]
    assert fit.converged == (status == "BOUNDARY")
    return fit


def agrees(fit, answer):
    assert fit.status == ml.Status.CONVERGED
    assert fit.loglik == pytest.approx(answer["loglik"], abs=1e-6)
    for name, stderr in answer["std_errors"].items():
        assert_allclose(fit.stderr[name], stderr, rtol=1e-4)
        assert_allclose(fit.params[name], answer["estimates"][name], rtol=1e-4)


@contextlib.contextmanager
def compilations():
    """A list that gains an entry for each program that XLA compiles."""
    seen = []

    def listen(event, seconds, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(seconds)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
