"""Find the rows at which a test of the density fails."""

from collections.abc import Sequence

import numpy as np

from mlejax.data.datasets import Datasets
from mlejax.objective.mapping import RowFunction, map_rows

_ENTRIES_SHOWN = 6


def first_failures(task: RowFunction, datasets: Datasets, members: np.ndarray) -> dict[int, tuple[int, int]]:
    """For each member that has one, the first row for which the task's result is not 0, and that result."""
    failures: dict[int, tuple[int, int]] = {}
    for owner, place, codes in map_rows(task, datasets, members, ()):
        for i in np.flatnonzero(codes):
            dataset = int(members[owner[i]])
            failures.setdefault(dataset, (int(datasets.rows(datasets.offsets[dataset] + place[i])), int(codes[i])))
        if len(failures) == len(members):
            break
    return failures


def describe_row(datasets: Datasets, reads: Sequence[int], dataset: int, row: int) -> str:
    """Such as `row 17 (y = -1)`."""

    def show(position: int, value: np.ndarray) -> str:
        numbers = ", ".join(f"{entry:.10g}" for entry in value.ravel()[:_ENTRIES_SHOWN].tolist())
        text = f"[{numbers}{', ...' * (value.size > _ENTRIES_SHOWN)}]" if value.ndim else numbers
        return f"{datasets.sources[position].column.name or 'value'} = {text}"

    values = ", ".join(map(show, reads, datasets.entries(reads, dataset, row)))
    return f"row {datasets.row_number(dataset, row)} ({values})"
