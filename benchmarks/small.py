"""One small fit: a whole script from a cold start, and then another fit in a process that has done one."""

import subprocess
import sys

import numpy as np
import scipy.stats
from iminuit import Minuit
from jax.scipy import stats

import mlejax as ml
from benchmarks.tools import print_header, print_row, timed

DATA = "import numpy as np; x = 1 + 2 * np.random.default_rng(0).standard_t(4, 200)"
SCRIPTS = {
    "mlejax": """
import mlejax as ml
from jax.scipy import stats
model = ml.Model(lambda p, x: stats.t.logpdf(x, *p), (ml.positive(4.0), 0.0, ml.positive(1.0)))
print(model.fit(x).stderr)
""",
    "statsmodels": """
from statsmodels.miscmodels.tmodel import TLinearModel
print(TLinearModel(x, np.ones((200, 1))).fit(disp=False).bse)
""",
}


def by_mlejax(x):
    params = (ml.positive(4.0), 0.0, ml.positive(1.0))
    return ml.Model(lambda p, x: stats.t.logpdf(x, *p), params).fit(x).params


def by_iminuit(x):
    fitter = Minuit(lambda p: -scipy.stats.t.logpdf(x, *p).sum(), [4.0, 0.0, 1.0])
    fitter.errordef, fitter.limits = Minuit.LIKELIHOOD, [(0, None), (None, None), (0, None)]
    return fitter.migrad().hesse().values


def cold(script):
    return timed(lambda: subprocess.run([sys.executable, "-c", DATA + script], check=True, capture_output=True), 3)[1]


def warm(fit):
    rng = np.random.default_rng(0)
    fit(1 + 2 * rng.standard_t(4, 200))
    results = [timed(lambda n=n: fit(1 + 2 * rng.standard_t(4, n))) for n in range(150, 250, 4)]
    return np.array([list(estimates) for estimates, _ in results]), np.median([seconds for _, seconds in results])


if __name__ == "__main__":
    print_header("A Student-t fit to about 200 points", "Work", "mlejax", "Peer", "mlejax / peer")
    ours, theirs = map(cold, SCRIPTS.values())
    print_row("A whole script", f"{ours:.1f} s", f"statsmodels {theirs:.1f} s", f"{ours / theirs:.2f}")
    (estimates, ours), (expected, theirs) = warm(by_mlejax), warm(by_iminuit)
    np.testing.assert_allclose(estimates[:, 1:], expected[:, 1:], atol=0.01)
    print_row(
        "Another fit, at a new n", f"{ours * 1e3:.1f} ms", f"iminuit {theirs * 1e3:.1f} ms", f"{ours / theirs:.2f}"
    )
