"""The audit of one model."""

import time
from collections import Counter
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from audit.arithmetic.exact import Exact
from audit.fitting import fit_alone, fit_batch
from audit.judge import examine, glance
from audit.judge.table import check_same, check_wall
from audit.judge.values import check_loglik, suspects
from audit.models import CASES
from audit.result import Finding, Kind, Result


@dataclass(frozen=True)
class Outcome:
    name: str
    results: list[Result]
    findings: dict[int, list[Finding]]
    sample: list[int]
    fit_seconds: float
    judge_seconds: float

    def counts(self):
        """The number of fits with each status, and with each kind of finding."""
        kinds = [kind for found in self.findings.values() for kind in {finding.kind for finding in found}]
        return Counter(result.status for result in self.results) + Counter(kinds)


def audit(case, datasets=2000, sample=40, seed=0, alone=6):
    """The first `alone` of the sample, which are extremes, are also fitted one at a time."""
    batch = case.batch(datasets, seed)
    began = time.perf_counter()
    results = fit_batch(case, batch)
    fit_seconds = time.perf_counter() - began
    chosen = choose_sample(results, sample, seed)

    began = time.perf_counter()
    findings = judge_batch(case, batch, results, chosen)
    judge_seconds = time.perf_counter() - began

    for i, plain in enumerate(fit_batch(case, batch, rewrite=False)):
        findings[i] += check_same(Kind.REWRITE, results[i], plain)
    for i in chosen[:alone]:
        findings[i] += check_same(Kind.ALONE, results[i], fit_alone(case, case.dataset(i, seed)))
    return Outcome(case.name, results, findings, chosen, fit_seconds, judge_seconds)


def audit_named(name, **options):
    """For another process, to which a case's lambdas cannot be sent."""
    return audit(CASES[name], **options)


def judge_batch(case, batch, results, chosen):
    """The findings for each position: by every check for those chosen, and by the cheap ones for the rest."""

    def dataset(i):
        return {name: column[i] for name, column in batch.items()} | case.shared

    findings = {i: glance(case, result) for i, result in enumerate(results)}
    for i in set(suspects(case, batch, results)) - set(chosen):
        findings[i] += check_loglik(Exact(case.formula, dataset(i)), results[i])
    findings |= {i: examine(case, dataset(i), results[i]) for i in chosen}
    return {i: [*found, *check_wall(case, dataset(i), results[i])] for i, found in findings.items()}


def choose_sample(results, size, seed):
    """Up to three quarters are the extremes of each status, taken in turn. The rest are random."""
    rng, queues = np.random.default_rng(seed), []
    for status in sorted({result.status for result in results} - {"INVALID"}):
        members = np.array([i for i, result in enumerate(results) if result.status == status])
        table = np.array([[results[i].loglik, *results[i].params, *results[i].stderr] for i in members])
        ends = [(np.nanargmax(column), np.nanargmin(column)) for column in table.T if not np.isnan(column).all()]
        # There may be no room for all of them, so no parameter is always last.
        queues.append(members[np.array([*ends[:1], *rng.permutation(ends[1:])], int).ravel()].tolist())
    extremes = list(dict.fromkeys(i for turn in zip_longest(*queues) for i in turn if i is not None))
    return list(dict.fromkeys(extremes[: 3 * size // 4] + rng.permutation(len(results)).tolist()))[:size]
