"""A small part of the audit, and proof that its judge can tell a false result from a true one."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from mpmath import mp
from scipy import stats

import mlejax as ml
from audit import report
from audit.arithmetic import bounded, fast
from audit.arithmetic.exact import Exact, to_mpf
from audit.case import Case, Formula, free
from audit.fitting import JAX, build, fit_alone
from audit.judge import examine
from audit.judge.table import check_same, check_wall
from audit.models import CASES
from audit.result import Finding, Kind, Result
from audit.run import Outcome, audit, choose_sample, judge_batch


@pytest.mark.parametrize("name", ["negative_binomial", "occupancy", "logit", "multinomial"])
def test_a_small_audit_finds_no_breach(name):
    outcome = audit(CASES[name], datasets=60, sample=6, alone=2)
    assert not report.missed_targets([outcome]), "\n".join(report.breaches(CASES[name], outcome))


@pytest.mark.parametrize(
    ("name", "position", "verdicts"),
    [
        pytest.param("tobit", 401, "interior interior interior diverging", id="a plane through three uncensored rows"),
        pytest.param("ordered_probit", 127, "diverging diverging diverging diverging", id="ratings in perfect order"),
        pytest.param("hurdle_negative_binomial", 1664, "at_bound at_bound at_bound", id="a logarithmic series"),
        pytest.param("dual_process", 207, "unidentified unidentified interior at_bound", id="a ridge between bounds"),
    ],
)
def test_the_judge_accepts_an_extreme_fit(name, position, verdicts):
    case, data = CASES[name], CASES[name].dataset(position)
    fit = fit_alone(case, data)
    assert fit.verdicts == tuple(verdicts.split())
    assert not examine(case, data, fit)


def test_no_point_on_an_endless_ridge_is_a_maximum_where_a_kernel_cancels():
    """The curve tends to a power of the dose, as its bottom and its midpoint run off together."""
    case, log_ic50 = CASES["dose_response"], np.linspace(12, 21, 4096)
    start = {"bottom": -1.15 * np.exp(0.9435 * log_ic50), "top": 102.6, "ic50": np.exp(log_ic50), "hill": 0.9435}
    data = {"y": np.tile(case.dataset(573)["y"], (len(log_ic50), 1))}
    with pytest.warns(ml.FitWarning):
        fits = build(case).fit_many(data, shared=case.shared, start=start | {"sd": 5.5}, restarts=1)
    assert not fits.converged.any()


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_formula_is_the_same_in_every_arithmetic(case):
    data = case.dataset(0)
    point = np.array([e.start * (1 if e.in_simplex else 0.9) + 0.1 * (e.start == 0) for e in case.formula.elements])
    exact = float(Exact(case.formula, data).settle(to_mpf(point))[0])
    value, error = bounded.logliks(case.formula, data, point[None])
    assert error[0] < 1e-7
    assert abs(value[0] - exact) <= error[0] + 1e-15 * abs(exact)
    assert fast.logliks(case.formula, data, point[None])[0] == pytest.approx(exact, rel=1e-11)
    # Elsewhere mlejax is given the formula itself.
    p = {name: np.array(value) for name, value in case.formula.named(point).items()}
    if case.spelling:
        assert float(case.spelling(JAX, p, data).sum()) == pytest.approx(exact, rel=1e-6)
    if case.ready_made:
        assert build(case).loglik(p, data) == pytest.approx(exact, rel=1e-11)


def test_a_wall_is_excused_only_where_the_formula_overflows_below_the_supremum():
    case, data = CASES["gamma_gompertz"], CASES["gamma_gompertz"].dataset(27)
    onset = data["t"].min()
    rate = data["died"].sum() / (data["t"] - onset).sum()

    def at(b):
        """On the way to the step, by mpmath, whose numbers do not overflow."""
        point = [rate * mp.exp(-b * onset) * b, mp.mpf(b), mp.mpf(b) / rate]
        loglik = float(Exact(case.formula, data).settle(np.array(point))[0])
        return Result("NOT_CONVERGED", np.array(point, float), np.full(3, np.nan), (), loglik, "rising at a wall")

    assert [bool(list(check_wall(case, data, at(b)))) for b in (10, 140, 10**7)] == [False, True, False]


def test_a_small_batch_is_the_start_of_a_larger_one():
    case = CASES["burr"]
    assert np.array_equal(case.batch(3)["x"], case.batch(5)["x"][:3])
    assert np.array_equal(case.batch(3, seed=1)["x"][2], case.dataset(2, seed=1)["x"])
    assert not np.array_equal(case.batch(3)["x"], case.batch(3, seed=1)["x"])


def test_the_judge_imports_neither_mlejax_nor_jax():
    script = "import sys, audit.judge, audit.models; assert not {'jax', 'mlejax'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[1])


def result(status, params, stderr, verdicts, loglik):
    return Result(status, np.array(params, float), np.array(stderr, float), tuple(verdicts.split()), loglik, "")


def shares(counts, at=None, status="CONVERGED", verdicts="interior interior interior interior"):
    """The multinomial's closed form. With `at`, a fit that stopped there, but has the right value."""
    y = np.repeat(np.arange(4), counts)
    at = np.array(at or np.divide(counts, len(y)))
    fit = result(status, at, np.sqrt(at * (1 - at) / len(y)), verdicts, np.log(at[y]).sum())
    return CASES["multinomial"], {"y": y}, fit


def poisson_limit(y=(3, 4, 4, 5, 4, 3, 5, 4), status="DIVERGED", verdicts="interior diverging", size=1e10):
    """These counts vary less than Poisson's, so that the size is infinite."""
    y = np.array(y)
    errors = [np.sqrt(y.mean() / len(y)), np.nan if status == "DIVERGED" else 1e14]
    loglik = stats.poisson.logpmf(y, y.mean()).sum()
    return CASES["negative_binomial"], {"y": y}, result(status, [y.mean(), size], errors, verdicts, loglik)


def one_visit():
    """Only the product of the two chances is identified."""
    y = np.array([1, 1, 0, 0, 0, 0, 0, 0])
    data = {"y": y, "never_seen": 1.0 - y, "visits": np.ones(8)}
    loglik = stats.bernoulli.logpmf(y, 0.25).sum()
    return CASES["occupancy"], data, result("UNIDENTIFIED", [0.5, 0.5], [np.nan] * 2, "unidentified " * 2, loglik)


def two_peaks(at):
    """Maxima at -1 and 1, of heights -4 and 0."""
    formula = Formula(
        lambda xp, p, row: row["x"] * (3 * p["t"] - p["t"] ** 2 * p["t"] - 2) - 9 * (p["t"] ** 2 - 1) ** 2,
        {"t": free(-1.0)},
    )
    fit = result("CONVERGED", [at], [(72 + 6 * at) ** -0.5], "interior", 2.0 * at - 2)
    return Case("two_peaks", formula, None), {"x": np.ones(1)}, fit


def altered(example, **changes):
    case, data, fit = example
    return case, data, replace(fit, **changes)


REGULAR = shares([5, 4, 2, 1])
LAST_AT_BOUND = {"status": "BOUNDARY", "verdicts": "interior interior interior at_bound"}
EMPTY_CLASS = shares([5, 4, 3, 0], **LAST_AT_BOUND)


@pytest.mark.parametrize("example", [REGULAR, EMPTY_CLASS, poisson_limit(), one_visit(), two_peaks(1)])
def test_a_true_result_passes(example):
    assert examine(*example) == []


FALSIFIED = {
    "value": (altered(REGULAR, loglik=REGULAR[2].loglik + 3e-6), Kind.LOGLIK, "formula gives"),
    "error": (altered(REGULAR, stderr=REGULAR[2].stderr * [1.02, 1, 1, 1]), Kind.FALSE_CONVERGED, "should be"),
    "stopped short": (shares([3, 3, 3, 3], [0.251, 0.249, 0.25, 0.25]), Kind.FALSE_CONVERGED, "not stationary"),
    "creeping": (poisson_limit(status="CONVERGED", verdicts="interior interior"), Kind.FALSE_CONVERGED, "not shrink"),
    "ridge": (
        altered(one_visit(), status="CONVERGED", verdicts=("interior",) * 2, stderr=np.ones(2)),
        Kind.FALSE_CONVERGED,
        "not positive definite",
    ),
    "error at a bound": (altered(EMPTY_CLASS, stderr=EMPTY_CLASS[2].stderr * 1.02), Kind.ERRORS, "should be"),
    "error at a limit": (altered(poisson_limit(), stderr=np.array([0.72, np.nan])), Kind.ERRORS, "limiting model"),
    "status": (altered(EMPTY_CLASS, status="CONVERGED"), Kind.VERDICT, "imply BOUNDARY"),
    "interior on a limit": (shares([5, 4, 3, 0]), Kind.VERDICT, "on its limit"),
    "bounded but diverging": (
        altered(one_visit(), status="DIVERGED", verdicts=("diverging",) * 2),
        Kind.VERDICT,
        "two finite limits",
    ),
    "not at its bound": (shares([5, 4, 2, 1], **LAST_AT_BOUND), Kind.VERDICT, "not at a limit"),
    "rises inward": (shares([5, 4, 2, 1], [0.5, 0.3, 0.2 - 1e-9, 1e-9], **LAST_AT_BOUND), Kind.VERDICT, "rises"),
    "identified": (altered(two_peaks(1), status="UNIDENTIFIED", verdicts=("unidentified",)), Kind.VERDICT, "falls"),
    "finite": (altered(poisson_limit(), verdicts=("diverging", "diverging")), Kind.VERDICT, "mean falls further out"),
    "not stationary at a limit": (
        altered(
            poisson_limit(), params=np.array([5, 1e10]), loglik=stats.poisson.logpmf(poisson_limit()[1]["y"], 5).sum()
        ),
        Kind.VERDICT,
        "not stationary",
    ),
    "not unbounded": (altered(poisson_limit(), message="It grows without limit."), Kind.VERDICT, "is bounded"),
    "message": (altered(poisson_limit(), message="There is no finite maximum."), Kind.MESSAGE, "cannot prove"),
    "lower maximum": (two_peaks(-1), Kind.MISSED, "4 more"),
}


@pytest.mark.parametrize(("example", "kind", "words"), FALSIFIED.values(), ids=FALSIFIED)
def test_a_falsified_result_is_caught(example, kind, words):
    findings = examine(*example)
    assert any(finding.kind == kind and words in finding.text for finding in findings), findings


def test_the_screen_sees_digits_that_long_doubles_lose_too():
    x, scale = np.arange(1.0, 11.0), 1e30
    # With log(1 + x / scale) rounded to 0, the first of these is what a float of any usual width gives.
    fits = [result("DIVERGED", [scale, scale], [np.nan] * 2, "diverging " * 2, value) for value in (0.0, -x.sum())]
    findings = judge_batch(CASES["lomax"], {"x": np.stack([x, x])}, fits, chosen=[])
    assert [[finding.kind for finding in found] for found in findings.values()] == [[Kind.LOGLIK], []]


def test_two_fits_must_agree_unless_both_are_unbounded():
    def differ(first, second):
        return bool(list(check_same(Kind.REWRITE, first, second)))

    regular, diverged = REGULAR[2], poisson_limit()[2]
    unbounded = replace(diverged, message="It grows without limit.")
    assert differ(regular, replace(regular, status="BOUNDARY"))
    assert differ(regular, replace(regular, loglik=regular.loglik + 1e-5))
    assert not differ(diverged, replace(diverged, loglik=diverged.loglik + 1e-5))
    assert differ(diverged, replace(unbounded, loglik=50.0))
    assert not differ(unbounded, replace(unbounded, loglik=50.0))


def test_the_sample_has_the_extremes_of_a_rare_status():
    fits = [
        replace(REGULAR[2], loglik=-float(i), status="BOUNDARY" if i % 100 == 7 else "CONVERGED") for i in range(500)
    ]
    sample = choose_sample(fits, 8, seed=0)
    assert len(set(sample)) == 8
    assert {0, 499, 7, 407} <= set(sample)


def test_the_targets_allow_one_fit_in_a_thousand_to_fail_and_none_to_be_wrong():
    def missed(failed, findings):
        fits = [replace(REGULAR[2], status="NOT_CONVERGED")] * failed + [REGULAR[2]] * (1000 - failed)
        return len(report.missed_targets([Outcome("", fits, {0: findings}, [0], 0, 0)]))

    assert [missed(1, []), missed(2, []), missed(0, [Finding(Kind.LOGLIK, "")])] == [0, 1, 1]
