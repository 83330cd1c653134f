"""Maximum likelihood on JAX: write a log-density, and get estimates, their uncertainty and a verdict on both.

The examples in docstrings assume these imports:

    import jax, jax.numpy as jnp, numpy as np, mlejax as ml
    from jax.scipy import stats
"""

import jax

# The scoped switch is thread-local, and unsafe beside live 32-bit programs.
jax.config.update("jax_enable_x64", True)

from mlejax import models, processes, special
from mlejax.base.penalties import at_least, equal, l1, l2, prior
from mlejax.base.robust import cluster, hac
from mlejax.censoring import censored, truncated
from mlejax.checks.report import Report
from mlejax.data.coding import response_of
from mlejax.distribution import Distribution
from mlejax.fitting.coefficients import coefficients
from mlejax.model import Model
from mlejax.parameters.declare import (
    correlation,
    fixed,
    free,
    interval,
    ordered,
    positive,
    positive_definite,
    random,
    simplex,
    unit_interval,
)
from mlejax.results.comparison import Comparison
from mlejax.results.derived import Derived
from mlejax.results.fit import Fit, Fits, Optimum
from mlejax.results.group_effects import Effects
from mlejax.results.loading import load
from mlejax.results.profile_results import Contour, Profile, Surface
from mlejax.results.resamples import Bootstrap, Calibration
from mlejax.results.several_fits import compare, lr_test, score_test
from mlejax.results.significance import HypothesisTest
from mlejax.results.tables import Summary
from mlejax.results.validation import CrossValidation
from mlejax.status import FitWarning, Status

__version__ = "0.1.0"
__all__ = [
    "Bootstrap",
    "Calibration",
    "Comparison",
    "Contour",
    "CrossValidation",
    "Derived",
    "Distribution",
    "Effects",
    "Fit",
    "FitWarning",
    "Fits",
    "HypothesisTest",
    "Model",
    "Optimum",
    "Profile",
    "Report",
    "Status",
    "Summary",
    "Surface",
    "at_least",
    "censored",
    "cluster",
    "coefficients",
    "compare",
    "correlation",
    "equal",
    "fixed",
    "free",
    "hac",
    "interval",
    "l1",
    "l2",
    "load",
    "lr_test",
    "models",
    "ordered",
    "positive",
    "positive_definite",
    "prior",
    "processes",
    "random",
    "response_of",
    "score_test",
    "simplex",
    "special",
    "truncated",
    "unit_interval",
]
