"""Fits each model to many small datasets and judges the results. Exits with 1 if a target is missed."""

import argparse
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from audit import report
from audit.models import CASES
from audit.run import audit_named


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m audit", description=__doc__, epilog="Models: " + ", ".join(CASES))
    parser.add_argument("models", nargs="*", metavar="model", choices=list(CASES), help="by default, all")
    parser.add_argument("--datasets", type=_count, default=2000, metavar="N", help="for each model")
    parser.add_argument("--sample", type=_count, default=40, metavar="N", help="fits of each model to examine closely")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--jobs", type=_count, default=1, metavar="N", help="models to run at a time")
    parser.add_argument("--show", action="store_true", help="print a few breaches of each kind")
    options = parser.parse_args(arguments)

    outcomes = []
    report.print_header()
    run = partial(audit_named, datasets=options.datasets, sample=options.sample, seed=options.seed)
    for outcome in _map(run, options.models or CASES, options.jobs):
        outcomes.append(outcome)
        report.print_row(outcome.name, [outcome])
        if options.show:
            for line in report.breaches(CASES[outcome.name], outcome):
                print(line, flush=True)
    report.print_row("**All**", outcomes)
    missed = report.missed_targets(outcomes)
    print(f"\n{sum(len(o.results) for o in outcomes)} fits, {sum(len(o.sample) for o in outcomes)} examined closely.")
    print("\n".join(f"Missed: {line}" for line in missed) or "Every target is met.")
    return 1 if missed else 0


def _count(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def _map(function, names, jobs):
    if jobs == 1:
        yield from map(function, names)
        return
    # JAX's threads do not survive a fork.
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        yield from pool.map(function, names)


if __name__ == "__main__":
    sys.exit(main())
