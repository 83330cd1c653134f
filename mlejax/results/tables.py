"""Results as text, HTML and data frames."""

__lazy_modules__ = ["narwhals"]

import html
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import narwhals as nw
import numpy as np

from mlejax.base.wording import counted
from mlejax.status import STATUS_OF, Ending, Status

_MOST_ROWS = 200
Keys = Mapping[str, np.ndarray]
Backend = Literal["pandas", "polars", "pyarrow"]


class Summary(str):
    """A table as plain text, which shows as HTML in a notebook.

    Examples:
        >>> fit = ml.models.exponential().fit([1.0, 2.0, 3.0, 4.0])
        >>> "<table>" in fit.summary()._repr_html_()
        True
    """

    _html: str

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


class Summarised:
    """Shows as its summary, in a terminal or a notebook."""

    def summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


class Tabular(Summarised):
    """A result whose summary and frame are one table."""

    def summary(self) -> Summary:
        """A readable table. It is a string that shows as HTML in a notebook.

        Examples:
            >>> model, x = ml.models.normal(), [1.0, 2.0, 3.0, 6.0]
            >>> null, full = model.fit(x, fixed={"loc": 1.0, "scale": 2.0}), model.fit(x, fixed={"scale": 2.0})
            >>> print(ml.compare(null=null, full=full).summary().split()[:3])
            ['name', 'loglik', 'nparams']
        """
        return table(self._heading(), self._columns())

    def to_frame(self, backend: Backend = "pandas") -> Any:
        """The table as a frame of "pandas", "polars" or "pyarrow".

        Examples:
            >>> model, x = ml.models.normal(), [1.0, 2.0, 3.0, 6.0]
            >>> null, full = model.fit(x, fixed={"loc": 1.0, "scale": 2.0}), model.fit(x, fixed={"scale": 2.0})
            >>> ml.compare(null=null, full=full).to_frame()["nparams"].tolist()
            [0, 1]
        """
        return frame(self._columns(), backend)

    def _heading(self) -> list[str]:
        return []

    def _columns(self) -> dict[str, Any]:
        raise NotImplementedError


def figures(facts: Mapping[str, Any]) -> str:
    return "   ".join(
        f"{name} {value:,}" if isinstance(value, int) else f"{name} {value:.4f}" for name, value in facts.items()
    )


def estimate_table(lines: Sequence[str], columns: Mapping[str, Any], level: float) -> Summary:
    """The columns are the names, estimates, standard errors and limits, and then any words."""
    header = ["", "estimate", "std. error", f"{50 - 50 * level:g}%", f"{50 + 50 * level:g}%", *list(columns)[5:]]
    shown = zip(*(column[:_MOST_ROWS] for column in columns.values()), strict=True)
    rows = [[name, *(_number(x, rest[1]) for x in rest[:4]), *rest[4:]] for name, *rest in shown]
    return _summary(lines, header, rows, len(columns["name"]))


def table(lines: Sequence[str], columns: Mapping[str, Any]) -> Summary:
    """The first column labels the rows."""
    shown = zip(*(column[:_MOST_ROWS] for column in columns.values()), strict=True)
    rows = [[f"{cell:.6g}" if isinstance(cell, float) else str(cell) for cell in row] for row in shown]
    return _summary(lines, list(columns), rows, len(next(iter(columns.values()))))


def long_columns(keys: Keys, names: Sequence[str], columns: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Arrays of shape [datasets, names] as columns with a row for each pair, or for each name of a single fit."""
    count = len(next(iter(columns.values())))
    return keyed(keys, {"name": list(names) * count} | {title: np.ravel(column) for title, column in columns.items()})


def keyed(keys: Keys, columns: Mapping[str, Any]) -> dict[str, Any]:
    """The columns, which have equally many rows for each dataset, after the keys of those."""
    rows = len(next(iter(columns.values())))
    repeated = [(name, np.repeat(key, rows // max(len(key), 1))) for name, key in keys.items()]
    return distinct([*repeated, *columns.items()])


def batch_summary(endings: np.ndarray, names: Sequence[str], values: np.ndarray, stderr: np.ndarray) -> Summary:
    rows = []
    for name, estimates, errors in zip(names[:_MOST_ROWS], values.T, stderr.T, strict=False) if len(values) else ():
        known = errors[~np.isnan(errors)]
        numbers = [*np.quantile(estimates, [0.05, 0.5, 0.95]), np.median(known) if known.size else np.nan]
        rows.append([name, *(f"{number:.5g}" for number in numbers)])
    lines = [f"{counted(len(endings), 'dataset')}: {status_counts(endings)}.", "Estimates over those that converged:"]
    return _summary(lines, ["", "5%", "median", "95%", "median std. error"], rows, len(names) if rows else 0)


def status_counts(endings: np.ndarray) -> str:
    counts: Counter[Status] = Counter()
    for ending, count in enumerate(np.bincount(endings.ravel()).tolist()):
        counts[STATUS_OF[Ending(ending)]] += count
    return ", ".join(f"{counts[status]:,} {status}" for status in Status if counts[status])


def _number(value: float, stderr: float) -> str:
    """Six digits, or more if that would hide the standard error."""
    ratio = abs(value / stderr) if stderr > 0 and np.isfinite(value) else 0.0
    return f"{value:.{int(np.clip(np.log10(max(ratio, 1)) + 3, 6, 17))}g}"


def _summary(lines: Sequence[str], header: list[str], rows: list[list[str]], total: int) -> Summary:
    footer = [f"and {total - len(rows):,} more: see .to_frame()"] if total > len(rows) else []
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    text = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in [header, *rows]]
    summary = Summary("\n".join([*(textwrap.fill(line, 100) for line in lines), "", *text, *footer]))

    def tags(tag: str, texts: Iterable[str]) -> str:
        return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

    body = "".join(f"<tr>{tags('th', row[:1])}{tags('td', row[1:])}</tr>" for row in rows)
    head = f"<thead><tr>{tags('th', header)}</tr></thead>"
    summary._html = f"{tags('p', lines)}<table>{head}<tbody>{body}</tbody></table>{tags('p', footer)}"
    return summary


def distinct(columns: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A name that is already taken gets an underscore, so that no column is lost."""
    named: dict[str, Any] = {}
    for name, column in columns:
        while name in named:
            name += "_"
        named[name] = column
    return named


def frame(columns: Mapping[str, Any], backend: Any) -> Any:
    def plain(column: Any) -> Any:
        if not isinstance(column, np.ndarray):
            return column
        return column.tolist() if column.dtype.kind in "OUT" else column.copy()

    return nw.from_dict({name: plain(column) for name, column in columns.items()}, backend=backend).to_native()
