"""The table, the breaches, and the targets."""

from collections import Counter

from audit.result import Kind, spell

STATUSES = ("CONVERGED", "BOUNDARY", "UNIDENTIFIED", "DIVERGED", "NOT_CONVERGED", "INVALID")
COLUMNS = (*STATUSES, *Kind)
SHOWN = 3


def print_header():
    _print_cells("Model", *COLUMNS, "Fit, s", "Judge, s")
    _print_cells(*["---"] * (len(COLUMNS) + 3))


def print_row(name, outcomes):
    counts = _total(outcomes)
    seconds = sum(o.fit_seconds for o in outcomes), sum(o.judge_seconds for o in outcomes)
    _print_cells(name, *(counts[column] for column in COLUMNS), *(f"{s:.1f}" for s in seconds))


def breaches(case, outcome):
    """Lines about the first few fits with each kind of finding, and the first few that failed."""
    for column in ("NOT_CONVERGED", "INVALID", *Kind):
        texts = {
            i: result.message
            if result.status == column
            else "; ".join(f.text for f in outcome.findings[i] if f.kind == column)
            for i, result in enumerate(outcome.results)
        }
        for i in [i for i, text in texts.items() if text][: 1 if column in (Kind.MESSAGE, Kind.TRUE_WALL) else SHOWN]:
            result = outcome.results[i]
            yield (
                f"{case.name} {i}, {column}: {texts[i]}\n    {result.status} {result.loglik:.12g} at "
                f"{spell(case.formula, result.params)} ({', '.join(result.verdicts)})"
            )


def missed_targets(outcomes):
    counts = _total(outcomes)
    counts["NOT_CONVERGED"] -= counts[Kind.TRUE_WALL]
    fits, sampled = sum(len(o.results) for o in outcomes), sum(len(o.sample) for o in outcomes)
    allowed = dict.fromkeys((Kind.LOGLIK, Kind.FALSE_CONVERGED, Kind.ERRORS, Kind.VERDICT, Kind.MESSAGE), 0)
    # Every dataset is valid. A fit alone may, rarely, find another of several maxima.
    allowed |= {"INVALID": 0, "NOT_CONVERGED": fits // 1000, Kind.REWRITE: fits // 1000}
    allowed |= {Kind.MISSED: sampled // 100, Kind.ALONE: len(outcomes) // 10}
    return [f"{what}: {counts[what]}, of at most {most}" for what, most in allowed.items() if counts[what] > most]


def _total(outcomes):
    return sum((outcome.counts() for outcome in outcomes), Counter())


def _print_cells(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
