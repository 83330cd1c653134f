"""Add the design of each formula to the rows, coded from those that count."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mlejax.base import limits, trees
from mlejax.data.cleaning import NO_ROWS
from mlejax.data.coding import Coding, Codings, Design, Factor
from mlejax.data.columns import gaps
from mlejax.data.datasets import Datasets, Role, Source, source_of


class Designed(NamedTuple):
    """`needs` has, for each source that a formula added, those that it is made from."""

    datasets: Datasets
    codings: dict[str, Coding]
    needs: dict[int, list[int]]

    def with_variables(self, reads: Sequence[int]) -> list[int]:
        """A gap is to be found in the user's own column first. It raises if the density leaves out an offset."""
        for key, coding in self.codings.items():
            if any(map(is_offset, coding.columns)) and self.datasets.template[name := f"{key}_offset"] not in reads:
                raise ValueError(f"{coding.formula!r} has an offset, so the density must add row[{name!r}].")
        return [*(variable for read in reads for variable in self.needs.get(read, ())), *reads]


def is_offset(column: str) -> bool:
    return column.startswith("offset(")


def with_designs(
    datasets: Datasets, counted: Datasets, designs: Mapping[str, Design], known: Codings, blank: bool = False
) -> Designed:
    """`counted` is the same datasets with only the rows that count. A formula that is `known` learns nothing.

    With `blank`, its design is only zeros of the right shape.
    """
    if not isinstance(template := datasets.template, dict):
        raise ValueError("A formula names columns, so the data must be a dict or a data frame.")
    named = {name: position for name, position in template.items() if isinstance(position, int)}
    added: dict[str, tuple[Source, list[int]]] = {}
    codings = {}
    for key, design in designs.items():
        coding = known[key] if key in known and known[key].formula == design.formula else None
        source, codings[key], variables = _coded(datasets, counted, design, coding, named, blank)
        matrix, offsets = source.column.values, np.array(list(map(is_offset, codings[key].columns)), bool)
        if design.side == "lhs" and matrix.shape[1] != 1:
            raise ValueError(f"The left of the formula {design.formula!r} must be one numeric column, as in 'y ~ x'.")
        parts = {key: matrix[:, 0] if design.side == "lhs" else matrix}
        if offsets.any():
            parts = {key: matrix[:, ~offsets], f"{key}_offset": matrix[:, offsets].sum(1)}
        added |= {name: (source_of(name, values, source.role), variables) for name, values in parts.items()}

    # The constants stay last.
    split, count = len(datasets.sources) - len(datasets.constant_names), len(added)
    moved = [i + count * (i >= split) for i in range(len(datasets.sources))]
    template = trees.unflatten(template, moved) | {name: split + i for i, name in enumerate(added)}
    sources = [*datasets.sources[:split], *(source for source, _ in added.values()), *datasets.sources[split:]]
    needs = {split + i: [moved[v] for v in variables] for i, (_, variables) in enumerate(added.values())}
    return Designed(replace(datasets, template=template, sources=sources), codings, needs)


def _coded(
    datasets: Datasets, counted: Datasets, design: Design, coding: Coding | None, named: Mapping[Any, int], blank: bool
) -> tuple[Source, Coding, list[int]]:
    """The design, which is NaN in the rows that do not count, its coding, and the sources that it is made from."""
    texts = [name for name in named if isinstance(name, str)]
    if coding is not None and not coding.by_row:
        raise _not_by_row(design, "other rows cannot be coded as the fit's were")
    factors = [factor for term in design.factors(coding.variables if coding else texts) for factor in term]
    used = set().union(*(factor.names for factor in factors))
    if absent := [name for name in (coding.variables if coding else ()) if name in used and name not in named]:
        raise ValueError(f"The formula {design.formula!r} needs the column {absent[0]!r}, which these data lack.")
    sources = {name: datasets.sources[named[name]] for name in texts if name in used}
    if shaped := [source.column for source in sources.values() if source.shape]:
        raise ValueError(f"{shaped[0].title} has an array in each row, and a formula takes only plain columns.")

    (owner, rows), total = counted.in_use(), int(datasets.offsets[-1])
    complete = np.ones(len(rows), bool)
    for source in sources.values():
        if (absent_in := gaps(source.column.labels, source.axes)) is not None:
            complete &= ~source.take(owner, rows, absent_in)
    owner, rows = owner[complete], rows[complete]
    role: Role = "rows"
    if sources and all(source.role == "shared" for source in sources.values()) and not counted.has_counts:
        total, role = int(datasets.lengths[0]), "shared"
        rows = np.unique(rows % total)
    if not len(rows):
        raise ValueError(NO_ROWS)

    table = _table(sources, factors, owner, rows)
    if coding is not None:
        matrix = np.zeros((len(rows), len(coding.columns))) if blank else design.apply(table, coding)
    else:
        matrix, coding = design.learn(table, [name for name in texts if name in used])
        if not coding.by_row and (len(rows) < total or counted.has_counts or (counted.count > 1 and role == "rows")):
            raise _not_by_row(design, "it is unclear with gaps, weights or several datasets")
        if counted.has_counts and any(coding.state.values()):
            counts = counted.weights_in_use()[complete].astype(int)
            limits.check_learned_rows(design.formula, int(counts.sum()))
            repeated, coding = design.learn(table.iloc[np.repeat(np.arange(len(rows)), counts)], coding.variables)
            matrix = repeated[np.cumsum(counts) - 1]
    every = np.full((total, matrix.shape[1]), np.nan)
    every[rows] = matrix
    return source_of("", every, role), coding, [named[name] for name in sources]


def _table(sources: Mapping[str, Source], factors: Sequence[Factor], owner: np.ndarray, rows: np.ndarray) -> Any:
    """Numbers are floats, so that nothing overflows, unless they are levels or meet a logical operator."""
    import pandas as pd

    exact = {name for f in factors if f.makes_levels or set(f.text) & set("&|^~") for name in f.names}

    def column(name: str, source: Source) -> Any:
        own = source.column
        values = source.take(owner, rows, np.ma.getdata(own.labels))
        if own.levels is not None:
            return pd.Categorical(values, own.levels).remove_unused_categories()
        if own.dtype is None:
            return values if values.dtype.kind in "Mm" else pd.Series(values, dtype=object)
        if name not in exact:
            return values.astype(float)
        return values if values.dtype.kind == "O" else values.astype(own.dtype)

    return pd.DataFrame({name: column(name, source) for name, source in sources.items()}, index=range(len(rows)))


def _not_by_row(design: Design, consequence: str) -> ValueError:
    return ValueError(
        f"A term of {design.formula!r} depends on other rows than its own, so {consequence}. Use center() or scale(), "
        "or make the term a column first."
    )
