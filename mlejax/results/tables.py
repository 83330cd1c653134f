"""Results as text, HTML and data frames."""

import html
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mlejax.status import Status
from mlejax.wording import counted

_MOST_ROWS = 200


class Summary(str):
    """A table as plain text, which shows as HTML in a notebook."""

    _html: str

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


def fit_summary(
    status: Status, message: str, facts: Mapping[str, Any], columns: Mapping[str, Any], level: float, optima: int
) -> Summary:
    header = ["", "estimate", "std. error", f"{50 - 50 * level:g}%", f"{50 + 50 * level:g}%", "verdict"]
    shown = zip(*(column[:_MOST_ROWS] for column in columns.values()), strict=True)
    rows = [[name, *(_number(x, numbers[1]) for x in numbers), verdict] for name, *numbers, verdict in shown]
    figures = "   ".join(
        f"{name} {value:,}" if isinstance(value, int) else f"{name} {value:.4f}" for name, value in facts.items()
    )
    notes = [f"The starts found {optima} distinct maxima: see .optima."] if optima > 1 else []
    return _summary([f"{status}. {message}", *notes, figures], header, rows, len(columns["name"]))


def batch_summary(statuses: np.ndarray, names: Sequence[str], values: np.ndarray, stderr: np.ndarray) -> Summary:
    rows = []
    for name, estimates, errors in zip(names[:_MOST_ROWS], values.T, stderr.T, strict=False) if len(values) else ():
        known = errors[~np.isnan(errors)]
        figures = [*np.quantile(estimates, [0.05, 0.5, 0.95]), np.median(known) if known.size else np.nan]
        rows.append([name, *(f"{figure:.5g}" for figure in figures)])
    lines = [f"{counted(len(statuses), 'dataset')}: {status_counts(statuses)}.", "Estimates over those that converged:"]
    return _summary(lines, ["", "5%", "median", "95%", "median std. error"], rows, len(names) if rows else 0)


def status_counts(statuses: Iterable[Status]) -> str:
    counts = Counter(statuses)
    return ", ".join(f"{counts[status]:,} {status}" for status in Status if counts[status])


def _number(value: float, stderr: float) -> str:
    """Six digits, or more if that would hide the standard error."""
    ratio = abs(value / stderr) if stderr > 0 and np.isfinite(value) else 0.0
    return f"{value:.{int(np.clip(np.log10(max(ratio, 1)) + 3, 6, 17))}g}"


def _summary(lines: Sequence[str], header: list[str], rows: list[list[str]], total: int) -> Summary:
    footer = [f"and {total - len(rows):,} more: see .to_frame()"] if total > len(rows) else []
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    table = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in [header, *rows]]
    summary = Summary("\n".join([*(textwrap.fill(line, 100) for line in lines), "", *table, *footer]))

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
    import narwhals as nw

    def plain(column: Any) -> Any:
        if not isinstance(column, np.ndarray):
            return column
        return column.tolist() if column.dtype.kind in "OU" else column.copy()

    return nw.from_dict({name: plain(column) for name, column in columns.items()}, backend=backend).to_native()
