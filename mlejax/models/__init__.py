"""Ready-made models. Each takes its starts from the data and can be sampled. They use the public API alone."""

from mlejax.models.continuous import (
    beta,
    exponential,
    gamma,
    gev,
    lognormal,
    multivariate_normal,
    normal,
    student_t,
    uniform,
    weibull,
)
from mlejax.models.discrete import bernoulli, binomial, categorical, multinomial, negative_binomial, poisson
from mlejax.models.mixtures import normal_mixture
from mlejax.models.regression import (
    linear_regression,
    logistic_regression,
    negative_binomial_regression,
    poisson_regression,
)

__all__ = [
    "bernoulli",
    "beta",
    "binomial",
    "categorical",
    "exponential",
    "gamma",
    "gev",
    "linear_regression",
    "logistic_regression",
    "lognormal",
    "multinomial",
    "multivariate_normal",
    "negative_binomial",
    "negative_binomial_regression",
    "normal",
    "normal_mixture",
    "poisson",
    "poisson_regression",
    "student_t",
    "uniform",
    "weibull",
]
