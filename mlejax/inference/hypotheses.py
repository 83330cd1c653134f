"""The likelihood-ratio, Wald and score tests."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mlejax.covariances import ROBUST
from mlejax.fitting import fit_problem
from mlejax.inference.covariance import invert_where_live
from mlejax.inference.delta import Linearised, propagate
from mlejax.inference.expected import along, expected_information
from mlejax.inference.fitted import Fitted, Site, square_root
from mlejax.inference.nesting import Embedding, Null, by_names, can_embed, embed
from mlejax.inference.replicates import replicates
from mlejax.inference.resampling import check_count, refit_options
from mlejax.inference.sandwich import score_variances
from mlejax.inference.simulation import Simulation, with_columns
from mlejax.record import Record
from mlejax.runner.engine import Engine

_LEVEL = 1e-6
"""Log-likelihoods that differ by less than this are equal."""
_CHI_SQUARE = "Chi-square distribution."
_MIXTURE = "The null is on a bound, so the distribution is an equal mixture of chi-squares with df and df - 1."
_BY_BOOTSTRAP = "Use ml.lr_test(restricted, full, bootstrap=999), with a sample= in the restricted model."
_IRREGULAR = (
    "Under the null, parameters of the full model are on bounds or are not identified, so the chi-square "
    f"distribution does not hold. {_BY_BOOTSTRAP}"
)
_UNCONFIRMED = (
    "The restricted model could not be confirmed to be a special case of the full one. Check that they are nested, "
    "keep the same constants, and have the same rows in the same order."
)
_NEGATIVE = "The restricted model fits better. The models are not nested, or the full fit is at a local maximum."
_NOT_REACHED = "A fit did not reach the supremum of its likelihood."


class Outcomes(NamedTuple):
    """A test of each dataset. `message` says how the p-value was found, or why it is `refused`."""

    statistic: np.ndarray
    df: np.ndarray
    pvalue: np.ndarray
    message: np.ndarray
    refused: np.ndarray
    doubted: np.ndarray

    @classmethod
    def by_chi_square(cls, statistic: np.ndarray, df: np.ndarray) -> "Outcomes":
        no = np.zeros(len(df), bool)
        return cls(statistic.copy(), df, _tail(statistic, df), np.full(len(df), _CHI_SQUARE, object), no, no.copy())

    def refuse(self, where: Any, reason: str) -> None:
        """The first reason stands."""
        where = where & ~self.refused
        self.statistic[where], self.pvalue[where], self.message[where], self.refused[where] = (
            np.nan,
            np.nan,
            reason,
            True,
        )


def _tail(statistic: np.ndarray, df: np.ndarray) -> np.ndarray:
    from scipy.special import chdtrc

    return np.where(df > 0, chdtrc(df, statistic), statistic < 2 * _LEVEL).astype(np.float64)


def require_likelihood(record: Record, what: str, robust_too: bool = True) -> None:
    if record.recipe.sampling_weights:
        raise ValueError(
            f"With sampling_weights= the objective is no likelihood, so {what} does not apply. Use Wald's."
        )
    if robust_too and record.recipe.cov in ROBUST:
        raise ValueError(
            f"This fit has a robust covariance, but {what} assumes that the model is right. Use wald_test and Wald "
            'intervals, or with_cov("observed") to make that assumption.'
        )


def require_regular(record: Record, what: str, inequalities_too: bool = True) -> None:
    require_likelihood(record, what)
    if record.recipe.penalty:
        raise ValueError(f"With a penalty, {what} has no known distribution. Use ml.compare or cross_validate.")
    if inequalities_too and record.recipe.constraints == "inequalities":
        raise ValueError(f"With ml.at_least, {what} has no chi-square distribution. {_BY_BOOTSTRAP}")


def differences(a: Record, b: Record) -> list[tuple[np.ndarray, str]]:
    """The datasets on which two log-likelihoods cannot be compared, for each reason."""
    if len(a.nobs) != len(b.nobs):
        raise ValueError(f"The results have {len(a.nobs):,} and {len(b.nobs):,} datasets.")
    return [
        (~(a.estimates.reached & b.estimates.reached), _NOT_REACHED),
        (
            (a.nobs != b.nobs) & ~(np.isnan(a.nobs) & np.isnan(b.nobs)),
            "The fits have different numbers of observations.",
        ),
        (a.rows != b.rows, "The fits have different weights, or dropped different rows. Fit both to the same rows."),
    ]


def likelihood_ratio(
    records: tuple[Record, Record], fitted: tuple[Fitted | None, Fitted | None], bootstrap: int | None, seed: int
) -> Outcomes:
    (restricted, full), (null, alternative) = records, fitted
    for record in records:
        require_regular(record, "the likelihood-ratio test", inequalities_too=bootstrap is None)
    reasons = differences(restricted, full)
    gain, df = (
        full.estimates.loglik - restricted.estimates.loglik,
        full.estimates.nparams - restricted.estimates.nparams,
    )
    result = Outcomes.by_chi_square(np.where(gain > _LEVEL / 100, 2 * gain, 0.0), df)
    reasons.append(
        (
            (df <= 0) & ("inequalities" not in (full.recipe.constraints, restricted.recipe.constraints)),
            "The full model has no more parameters than the restricted one, which comes first.",
        )
    )
    # A supremum at a bound or at infinity is extrapolated, and so is less exact.
    level = np.where(full.estimates.unknown.any(1), 1e-3, _LEVEL) + 1e-12 * np.abs(full.estimates.loglik)
    for where, reason in [*reasons, (gain < -level, _NEGATIVE)]:
        result.refuse(where, reason)
    if bootstrap is not None:
        assert null is not None and alternative is not None
        _by_bootstrap(result, null, alternative, bootstrap, seed)
        return result

    kind = named = by_names(restricted, full.schema, full.limits, full.estimates.fixed).null
    if null is not None and alternative is not None and can_embed(null) and can_embed(alternative):
        kind = embed(null, alternative, ~result.refused).null
        result.doubted[:] = (kind == Null.UNCONFIRMED) & (named != Null.UNCONFIRMED) & ~result.refused
        kind = np.where(result.doubted, named, kind)
    if null is not None and alternative is not None and _adds_one_effect(null, alternative):
        kind = np.where(df == 1, Null.ONE_BOUND, kind)
    one_sided = (kind == Null.ONE_BOUND) & ~result.refused
    result.pvalue[one_sided] = (result.pvalue + _tail(result.statistic, df - 1))[one_sided] / 2
    result.message[one_sided] = _MIXTURE
    result.message[result.doubted] += f" {_UNCONFIRMED}"
    result.refuse(kind == Null.IRREGULAR, _IRREGULAR)
    result.refuse(kind == Null.UNCONFIRMED, f"{_UNCONFIRMED} The null may be on a bound. {_BY_BOOTSTRAP}")
    return result


def _adds_one_effect(restricted: Fitted, full: Fitted) -> bool:
    """Then the null is that its variance is 0."""
    mixed = full.problem.definition.mixed
    return restricted.problem.definition.mixed is None and mixed is not None and mixed.effect.size == 1


def _by_bootstrap(result: Outcomes, restricted: Fitted, full: Fitted, count: int, seed: int) -> None:
    """Both models are refitted to responses drawn from the restricted one."""
    check_count(count, seed)
    beyond, usable = np.zeros(len(full), int), np.zeros(len(full), int)
    for outer, nulls in restricted.sites(~result.refused):
        simulation = Simulation.of(nulls, "A bootstrap test")
        for inner, site in full[outer].sites():
            for owner, number in replicates(site, range(count)):
                null, each, where = nulls[inner[owner]], site[owner], outer[inner[owner]]
                columns = simulation.columns(null, null.values, number, seed)
                if absent := columns.keys() - {source.column.name for source in site.part.datasets.sources}:
                    raise ValueError(f"The restricted model draws {absent.pop()!r}, which the full one's data lack.")
                low = _refitted(null, columns, null.resumed(), None)
                high = _refitted(each, columns, each.resumed(), site.options.restarts)
                statistic = 2 * np.maximum(high - low, 0.0)
                np.add.at(usable, where, ~np.isnan(statistic))
                np.add.at(beyond, where, statistic >= result.statistic[where] - 2 * _LEVEL)
    for i in np.flatnonzero(~result.refused):
        result.pvalue[i] = (1 + beyond[i]) / (1 + usable[i])
        result.message[i] = f"Parametric bootstrap: {count:,} replicates, of which {count - usable[i]:,} failed."
    result.doubted[:] = ~result.refused & (usable < count)
    result.refuse(usable < count / 2, "Most of the bootstrap's refits failed.")


def _refitted(site: Site, columns: dict[str, np.ndarray], starts: np.ndarray, restarts: int | None) -> np.ndarray:
    problem = site.problem_on(*with_columns(site, columns), starts, redrawn=True)
    estimates = fit_problem(problem, replace(refit_options(site), restarts=restarts), many=True).record.estimates
    return np.where(estimates.reached, estimates.loglik, np.nan)


def wald(record: Record, hypothesis: Linearised) -> Outcomes:
    """Of g(params) = 0. Restrictions that repeat each other count once."""
    (values, slopes, unknown), estimates = hypothesis, record.estimates
    cov = propagate(slopes, estimates.cov)
    errors = np.sqrt(cov.diagonal(0, 1, 2))
    units = np.where(errors > 0, errors, 1.0)
    whitener = np.linalg.pinv(square_root(cov) / units[:, :, None])
    standardised = np.nan_to_num(values / units)[:, :, None]
    scores, df = whitener @ standardised, np.linalg.matrix_rank(whitener)
    result = Outcomes.by_chi_square((scores**2).sum((1, 2)), df)
    result.refuse(unknown.any(1), "The hypothesis involves a parameter that has no standard error.")
    unexplained = np.abs(standardised - np.linalg.pinv(whitener) @ scores).max((1, 2))
    result.refuse(
        (df == 0) | (unexplained > 1e-5 * (1 + np.abs(standardised).max((1, 2)))),
        "The covariance of the restrictions is singular: they are constant, or contradict each other, or there are "
        "too few clusters.",
    )
    touched = slopes.any(1)
    pull = slopes.mT @ (whitener.mT @ scores / units[:, :, None])
    nearest = estimates.values - np.where(touched, (np.nan_to_num(estimates.cov) @ pull)[:, :, 0], 0.0)
    limits = record.limits.swapaxes(0, 1)
    on_limit = (np.abs(nearest - limits) <= 1e-8 * np.abs(estimates.values - limits)) & np.isfinite(limits) & touched
    result.refuse(on_limit.any((0, 2)), "The null is on a bound, where the Wald test does not hold. Use ml.lr_test.")
    return result


def score(record: Record, restricted: Fitted, full: Fitted) -> Outcomes:
    """`full` stands at its starts. The information is of the restricted fit's kind, and is taken at the null."""
    require_regular(record, "the score test")
    if full.problem.restrictions.penalty or full.problem.restrictions.constraints:
        raise ValueError("The full model of a score test can have no penalty or constraints.")
    estimates, count = record.estimates, len(full)
    embedding: Embedding = by_names(record, full.layout.schema, full.problem.starts.limits, full.estimates.fixed)
    named = np.isfinite(embedding.values).all() and record.schema.names == full.layout.schema.names
    if not named and can_embed(restricted) and can_embed(full):
        embedding = embed(restricted, full, estimates.reached)
    statistic, null = np.full(count, np.nan), embedding.null
    usable = estimates.reached & (null == Null.INTERIOR) & np.isfinite(embedding.values).all(1)
    for where, site in full.sites(usable):
        statistic[where] = _score_statistic(
            site, embedding.values[where], embedding.irregular[where], record.recipe.cov
        )
    result = Outcomes.by_chi_square(statistic, full.layout.size - estimates.nparams)
    result.refuse(~estimates.reached, _NOT_REACHED)
    result.refuse(result.df <= 0, "The full model has no more parameters than the restricted one.")
    result.refuse(
        np.isin(null, [Null.ONE_BOUND, Null.IRREGULAR]), "The null is on a bound or is not identified. Use ml.lr_test."
    )
    result.refuse(~usable, _UNCONFIRMED)
    result.refuse(
        np.isnan(statistic),
        'The information at the null is not positive definite. Use with_cov("expected") or with_cov("opg") on the '
        "restricted fit, or ml.lr_test.",
    )
    return result


def _score_statistic(site: Site, values: np.ndarray, irregular: np.ndarray, kind: str | None) -> np.ndarray:
    """On the natural scale, since away from a maximum the observed information depends on the coordinates."""
    point = np.nan_to_num(site.layout.just_inside(values, site.given))
    site = replace(site, point=point)
    live = ~site.layout.coordinates_behind(irregular)
    directions = site.jacobian() * live[:, None, :] * ~irregular[:, :, None]
    job = site.problem.on_natural_scale().job(site.part, site.session, rewrite=site.options.rewrite)
    at = Engine(job, site.dataset, site.options.tol).evaluate(site.values)
    if kind == "expected":
        information = expected_information(site, site.values, directions)
    elif kind == "opg":
        information = score_variances(site, directions, kind)[0]
    else:
        information = along(at.information, directions)
    gradient = directions.mT @ np.where(directions.any(2), at.score, 0.0)[:, :, None]
    return (gradient.mT @ invert_where_live(information, live)[0] @ gradient)[:, 0, 0]
