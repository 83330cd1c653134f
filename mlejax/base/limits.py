"""The limits of size. Past them, a call is refused before any work is done."""

from typing import Any

MOST_PARAMETERS_WITH_HESSIAN = 5_000
MOST_PARAMETERS_CHECKED_WITHOUT_COV = 1_000
"""With `cov=None`, a first-order fit of more than this is judged by its score alone."""
MOST_RESTARTS = 100_000
MOST_CLASSES = 1_000
MOST_EFFECT_DIMENSIONS = 12
MOST_QUADRATURE_NODES = 4_096
MOST_MEETINGS = 5 * 10**7
"""Pairs of random elements that meet in one operation, and updates in the factorisation of their information."""
MOST_PRODUCT_ELEMENTS = 10**8
MOST_RUNS = 10**9
MOST_SIMULATED_ROWS = 10**8
"""Counts are expanded into rows before a dataset is simulated."""
MOST_LEARNED_ROWS = 10**7
"""Counts are expanded into rows for a transform such as `scale` to learn from."""
MOST_RESTART_BYTES = 4 * 2**30
MOST_COVARIANCE_BYTES = 8 * 2**30


def check_results(what: str, numbers: int, advice: str = "Ask for fewer") -> None:
    if 8 * numbers > MOST_COVARIANCE_BYTES:
        raise ValueError(
            f"{what} would take {8 * numbers / 2**30:,.0f} GiB, and the limit is {MOST_COVARIANCE_BYTES >> 30} GiB. "
            f"{advice}, or split the datasets over several calls."
        )


def check_learned_rows(formula: str, rows: int) -> None:
    if rows > MOST_LEARNED_ROWS:
        raise ValueError(
            f"The transforms in {formula!r} learn from each row as often as it counts, which is limited to "
            f"{MOST_LEARNED_ROWS:,} rows. Make the transformed column first."
        )


def check_quadrature(dimensions: int, points: Any) -> None:
    if not 0 < dimensions <= MOST_EFFECT_DIMENSIONS:
        raise ValueError(f"A random effect may have 1 to {MOST_EFFECT_DIMENSIONS} elements, and this has {dimensions}.")
    if not (isinstance(points, int) and 0 < points <= 100 and points**dimensions <= MOST_QUADRATURE_NODES):
        raise ValueError(
            f"points= must be a whole number from 1 to 100, whose power to the size of the effect is at most "
            f"{MOST_QUADRATURE_NODES:,}, not {points!r}."
        )


def check_hessian(parameters: int) -> None:
    if parameters > MOST_PARAMETERS_WITH_HESSIAN:
        raise ValueError(
            f"A dense information matrix is limited to {MOST_PARAMETERS_WITH_HESSIAN:,} parameters, and this model "
            f'has {parameters:,}. Fit it with method="lbfgs" or an optax optimiser, and cov=None.'
        )


def check_meetings(pairs: float, where: str) -> None:
    if pairs > MOST_MEETINGS:
        raise ValueError(
            f"The random parameters meet in {pairs:,.0f} pairs in {where}, and the limit is {MOST_MEETINGS:,}. Each "
            "should meet few others: index and slice them, in place of a loop, a cumulative sum or a dense product."
        )


def check_products(elements: int) -> None:
    if elements > MOST_PRODUCT_ELEMENTS:
        raise ValueError(
            f"The information of the random parameters takes {elements:,} numbers to find, and the limit is "
            f"{MOST_PRODUCT_ELEMENTS:,}. Each row should meet few of them."
        )


def check_factor(updates: int, dense: int) -> None:
    if updates > MOST_MEETINGS or dense > MOST_PARAMETERS_WITH_HESSIAN:
        raise ValueError(
            f"So many elements meet that the factor of their information is past its limits of {MOST_MEETINGS:,} "
            f"sparse updates and a dense block of {MOST_PARAMETERS_WITH_HESSIAN:,}."
        )


def check_restarts(datasets: int, restarts: int) -> None:
    if restarts > MOST_RESTARTS:
        raise ValueError(
            f"restarts= is limited to {MOST_RESTARTS:,}. For more, fit several times with different seed=."
        )
    if datasets * restarts > MOST_RUNS:
        raise ValueError(
            f"Datasets x restarts is limited to {MOST_RUNS:,}, and this call has {datasets * restarts:,}. "
            "Use fewer restarts, or split the datasets over several calls."
        )


def check_memory(datasets: int, restarts: int, bytes_per_run: int, covariance_elements: int) -> None:
    if restarts * bytes_per_run > MOST_RESTART_BYTES:
        raise ValueError(
            f"With this many parameters, restarts= is limited to {MOST_RESTART_BYTES // bytes_per_run:,}. "
            "For more, fit several times with different seed=."
        )
    check_results("The covariances", datasets * covariance_elements, "Use cov=None")


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
