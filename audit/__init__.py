"""Fits many small, awkward datasets, and judges every result without mlejax or JAX. Run `python -m audit --help`.

To look at one dataset:

    from audit.fitting import build, fit_alone
    from audit.judge import examine
    from audit.models import CASES

    case = CASES["burr"]
    data = case.dataset(17)
    fit = build(case).fit(data)
    print(examine(case, data, fit_alone(case, data)))
"""

import os

# SciPy's L-BFGS-B wakes OpenBLAS's threads for tiny matrices, which makes the search several times slower.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
