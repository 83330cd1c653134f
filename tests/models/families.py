"""SciPy's laws for the ready-made families, and a check of a model's sampler."""

import numpy as np
import scipy.stats as st
from numpy.testing import assert_allclose

FAMILIES = {
    "normal": (st.norm(3, 2), {}, [3, 2]),
    "lognormal": (st.lognorm(0.7, scale=np.e), {"floc": 0}, [1, 0.7]),
    "exponential": (st.expon(scale=2), {"floc": 0}, [0.5]),
    "gamma": (st.gamma(2.5, scale=2), {"floc": 0}, [2.5, 2]),
    "beta": (st.beta(0.7, 3), {"floc": 0, "fscale": 1}, [0.7, 3]),
    "student_t": (st.t(3, 1, 2), {}, [3, 1, 2]),
    "weibull": (st.weibull_min(1.5, scale=2), {"floc": 0}, [1.5, 2]),
    "gev": (st.genextreme(-0.2, 5, 2), {}, [5, 2, 0.2]),
}


def flat(tree):
    return np.hstack([np.ravel(leaf) for leaf in tree.values()])


def check_sample(fit):
    """Refits of simulated data centre on the estimates, and have the spread that was promised."""
    result = fit.calibrate(100)
    assert (np.abs(flat(result.bias)) < 0.7 * flat(fit.stderr)).all()
    assert_allclose(flat(result.spread), flat(fit.stderr), rtol=0.4)
