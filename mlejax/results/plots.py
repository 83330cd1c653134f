"""Pictures of results. Each takes an `ax`, or makes one, and returns it. Users' names are never read as mathtext."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mlejax.inference.covariance.wald import critical_value

_MOST_CURVES = 30
_MOST_LABELS = 40
_LEVELS = (0.68, 0.95, 0.99)
_GUIDE = {"color": "0.4", "linewidth": 0.8, "linestyle": "--"}


def axes(ax: Any, x: str, y: str = "") -> Any:
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(layout="constrained")
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    return ax


def _percent(level: float) -> str:
    return f"{100 * level:g}%"


def _finite(array: Any) -> np.ndarray:
    return np.where(np.isfinite(array), array, np.nan)


def profile(name: str, values: np.ndarray, drop: np.ndarray, limits: Sequence[Any], level: float, ax: Any) -> Any:
    ax = axes(ax, name, "log-likelihood less its maximum")
    threshold = critical_value(level) ** 2 / 2
    curves = (np.atleast_2d(array)[:_MOST_CURVES].T for array in (values, _finite(-drop)))
    ax.plot(*curves, linewidth=1.8 if values.ndim == 1 else 0.8)
    ax.axhline(-threshold, label=f"{_percent(level)} level", **_GUIDE)
    ends = _finite(limits).reshape(2, -1)[:, :_MOST_CURVES].ravel()
    ax.plot(ends, np.full(len(ends), -threshold), "ko", markersize=4)
    ax.set_ylim(
        bottom=max(ax.get_ylim()[0], -3 * threshold), top=max(0.1 * threshold, np.nanmax(_finite(-drop), initial=0.0))
    )
    ax.legend()
    return ax


def contour(names: Sequence[str], estimate: np.ndarray, points: np.ndarray, level: float, ax: Any) -> Any:
    ax = axes(ax, *names)
    rings = _finite(points).reshape(-1, *points.shape[-2:])[:_MOST_CURVES]
    lines = ax.plot(*np.concatenate([rings, rings[:, :1]], axis=1).T)
    lines[0].set_label(f"{_percent(level)} region")
    ax.plot(*np.atleast_2d(estimate)[:_MOST_CURVES].T, "k+")
    ax.legend()
    return ax


def surface(names: Sequence[str], estimate: np.ndarray, x: np.ndarray, y: np.ndarray, drop: np.ndarray, ax: Any) -> Any:
    ax = axes(ax, *names)
    drops, heights = -np.log1p(-np.array(_LEVELS)), np.ma.masked_invalid(-drop.T)
    filled = ax.contourf(x, y, heights, levels=np.linspace(-12, 0, 25), extend="min")
    ax.figure.colorbar(filled, ax=ax, label="log-likelihood less its maximum", ticks=range(-12, 1, 2))
    lines = ax.contour(x, y, heights, levels=-drops[::-1], colors="black", linewidths=0.8, linestyles="solid")
    ax.clabel(lines, fmt=dict(zip(-drops, map(_percent, _LEVELS), strict=True)))
    ax.plot(*estimate, "k+", scalex=False, scaley=False)
    return ax


def intervals(names: Any, estimate: Any, lower: Any, upper: Any, level: float, ax: Any) -> Any:
    ax, places = axes(ax, f"estimate, with {_percent(level)} interval"), np.arange(len(names))
    ax.hlines(places, _finite(lower), _finite(upper))
    known = np.isfinite(lower)
    ax.plot(estimate[known], places[known], "o", color="C0")
    if not known.all():
        ax.plot(estimate[~known], places[~known], "o", color="C0", fillstyle="none", label="no interval applies")
        ax.legend()
    if np.nanmin(lower, initial=np.inf) < 0 < np.nanmax(upper, initial=-np.inf):
        ax.axvline(0, **_GUIDE)
    _name_rows(ax, names)
    return ax


def _name_rows(ax: Any, names: Any) -> None:
    every = -(-len(names) // _MOST_LABELS)
    ax.set_yticks(np.arange(len(names))[::every], [str(name) for name in names[::every]], parse_math=False)
    ax.set_ylim(len(names) - 0.5, -0.5)


def batch(name: str, labels: Any, estimate: Any, lower: Any, upper: Any, level: float, total: int, ax: Any) -> Any:
    order = np.argsort(estimate)
    if len(order) <= _MOST_LABELS:
        ax = intervals(labels[order], estimate[order], lower[order], upper[order], level, ax)
        ax.set_xlabel(f"{name}, with {_percent(level)} interval", parse_math=False)
    else:
        shown = np.unique(np.linspace(0, len(order) - 1, 2000).astype(int))
        ax = axes(ax, "datasets, in order of estimate", name)
        ax.vlines(shown, lower[order[shown]], upper[order[shown]], alpha=0.2, label=f"{_percent(level)} interval")
        ax.plot(shown, estimate[order[shown]], color="black", label="estimate")
        ax.legend()
    if len(order) < total:
        ax.set_title(f"{total - len(order):,} of {total:,} datasets did not converge, and are not shown")
    return ax


def band(x: Any, values: np.ndarray, lower: np.ndarray, upper: np.ndarray, level: float, ax: Any) -> Any:
    ax, x = axes(ax, "", f"estimate, with {_percent(level)} band"), np.arange(values.shape[1]) if x is None else x
    for curve, low, high in zip(values[:_MOST_CURVES], lower, upper, strict=False):
        (line,) = ax.plot(x, curve)
        ax.fill_between(x, _finite(low), _finite(high), color=line.get_color(), alpha=0.25, linewidth=0)
    return ax


def replicates(name: str, values: np.ndarray, estimate: float, limits: Sequence[float], level: float, ax: Any) -> Any:
    ax, shown = axes(ax, name, "replicates"), values[np.isfinite(values)]
    ax.hist(shown, bins=int(np.clip(np.sqrt(len(shown)), 5, 60)), alpha=0.6)
    ax.axvline(estimate, color="black", label="estimate")
    for number, limit in enumerate(_finite(limits)):
        ax.axvline(limit, label=None if number else f"{_percent(level)} interval", **_GUIDE)
    if len(shown) < len(values):
        ax.set_title(
            f"{len(values) - len(shown):,} of {len(values):,} replicates failed or diverged, and are not shown"
        )
    ax.legend()
    return ax


def coverage(names: Any, shares: np.ndarray, level: float, count: int, ax: Any) -> Any:
    ax, chance = axes(ax, f"coverage of {_percent(level)} intervals"), 1.96 * np.sqrt(level * (1 - level) / count)
    ax.axvspan(level - chance, level + chance, color="0.9", label="within Monte Carlo error")
    ax.axvline(level, **_GUIDE)
    ax.plot(shares[:_MOST_CURVES].T, np.arange(len(names)), "o", color="C0")
    _name_rows(ax, names)
    ax.legend()
    return ax


def ascent(steps: np.ndarray, gaps: np.ndarray, ax: Any) -> Any:
    ax = axes(ax, "steps", "log-likelihood below the fit")
    ax.plot(steps, _finite(gaps).T, color="C0", alpha=max(0.3, 1 / len(gaps)))
    ax.set_yscale("symlog", linthresh=0.01)
    ax.set_ylim(ax.dataLim.ymax * 2 + 0.01, -0.003)
    return ax


def validation(strengths: np.ndarray | None, loglik: np.ndarray, stderr: np.ndarray, best: int, ax: Any) -> Any:
    ax = axes(ax, "penalty" if strengths is None else "strength of the penalty", "held-out log-likelihood")
    x = np.arange(len(loglik)) if strengths is None else strengths
    ax.errorbar(x, _finite(loglik), _finite(stderr), fmt="o", markersize=4, elinewidth=0.8)
    ax.axvline(x[best], label="best", **_GUIDE)
    ax.set_xscale("linear" if strengths is None else "log")
    ax.legend()
    return ax
