"""Promise 3, by evidence: what the likelihood does when an irregular parameter is moved.

A profile is shown not to fall by finding a point on it that is high enough. It is held to fall only when Newton's
method has settled below that from every start. Otherwise the claim is undecided.
"""

from functools import cached_property
from itertools import product

import numpy as np
from mpmath import mp, mpf

from audit.arithmetic.exact import to_mpf
from audit.judge.local import Chart, climb, is_inside, moved, uphill
from audit.judge.search import search
from audit.result import Finding, Kind

# A maximum may stand about 1e-7 above a limit and be reported as that limit.
LEVEL = 2e-7
# Moves, as shares of a parameter's size or range. The short one is for a ridge that a limit soon cuts off.
REAL_MOVE, SHORT_MOVE = 0.25, 0.02
# How far inside a parameter "at a bound" may stay along a ridge, as a share of its start or range.
NEAR = 0.01
SEARCHES = 8


def check_irregular(exact, data, point, result):
    profiles = Profiles(exact, data, point, result)
    for i in result.having("at_bound", "unidentified", "diverging"):
        element, x = exact.elements[i], point[i]
        size = element.unit if element.is_boxed else max(abs(x), element.unit)
        match result.verdicts[i]:
            case "at_bound":
                yield from _check_bound(profiles, i)
            case "unidentified":
                # Along a ridge such as a b = 1, a small positive parameter moves in proportion to itself.
                sizes = [size, element.room(x)] if 0 < element.room(x) < size / 2 else [size]
                moves = [sign * s * share for share in (REAL_MOVE, SHORT_MOVE) for s in sizes for sign in (1, -1)]
                yield from profiles.check_level(i, [x + move for move in moves], "either way")
            case "diverging" if not element.is_boxed:
                outward = 1 if x >= 0 else -1
                # A parameter that is still small may be bound for either infinity.
                signs = (outward, -outward) if np.isinf(element.lower) and abs(x) < element.unit else (outward,)
                yield from profiles.check_level(i, [x + sign * size * REAL_MOVE for sign in signs], "further out")


def _check_bound(profiles, i):
    exact, point = profiles.exact, profiles.point
    element, x = exact.elements[i], point[i]
    room, inward = element.room(x), element.inward(x)
    if room > NEAR * element.unit:
        yield Finding(Kind.VERDICT, f"{element.name} is not at a limit")
        return
    if room > 0:
        yield from profiles.check_level(i, [x - inward * room * REAL_MOVE], "toward its limit")
    for decade in range(-8, 0):
        trial = moved(exact, point, {i: x + inward * element.unit * mpf(10) ** decade})
        gain = exact(trial) - profiles.value
        if gain > profiles.result.tolerance:
            yield Finding(
                Kind.VERDICT, f"the likelihood rises by {float(gain):.3g} at {element.name}={float(trial[i]):.3g}"
            )
        # What lies beyond a dip is another maximum, which is the search's business.
        if not -1e-12 < gain <= profiles.result.tolerance:
            return


class Profiles:
    def __init__(self, exact, data, point, result):
        self.exact, self.data, self.point, self.result = exact, data, point, result
        self.value = exact(point)
        self._inside = [i for i, e in enumerate(exact.elements) if e.room(point[i]) > 0]

    def check_level(self, i, values, where):
        """A finding, unless the profile of element `i` is as high as the fit at one of the values."""
        element, target = self.exact.elements[i], self.value - LEVEL
        values = [value for value in values if element.room(value) > 0]
        # Most claims are confirmed by a guess, without derivatives.
        if any(self._height(guess) >= target for value in values for guess in self._guesses(i, value)):
            return
        ends = []
        for value in values:
            for start in self._starts(i, value):
                moving = [j for j, e in enumerate(self.exact.elements) if j != i and e.room(start[j]) > 0]
                ends.append(climb(self.exact, start, moving, target))
                # Logarithms bend a ridge such as a + b = 1, along which Newton's method then crawls.
                if ends[-1][0] >= target or climb(self.exact, start, moving, target, 8, curved=False)[0] >= target:
                    return
        fall = float(self.value - max(reached for reached, _ in ends))
        kind = Kind.VERDICT if all(settled for _, settled in ends) else Kind.UNDECIDED
        yield Finding(kind, f"the profile of {element.name} falls {where}, by {fall:.3g}")

    def _height(self, point):
        return self.exact(point) if is_inside(self.exact, point) else -mp.inf

    def _guesses(self, i, value):
        """The element moved alone, and with all that diverge in proportion, as under separation."""
        yield moved(self.exact, self.point, {i: value})
        if self.point[i] and len(others := self.result.having("diverging")) > 1:
            ratio = value / self.point[i]
            yield moved(self.exact, self.point, {j: self.point[j] * ratio for j in others} | {i: value})

    def _starts(self, i, value):
        best = max([*self._guesses(i, value), *self._along_ridge(i, value)], key=self._height)
        yield best
        # A ridge may have been left at the end that a limit cuts off, from which logarithms cannot return.
        stuck = {
            j: best[j] + e.inward(best[j]) * e.unit * SHORT_MOVE
            for j, e in enumerate(self.exact.elements)
            if j != i and self.result.verdicts[j] == "unidentified" and e.room(best[j]) < 1e-6 * e.unit
        }
        if stuck:
            yield moved(self.exact, best, stuck)
        # Past a sharp bend in a ridge, every guess lands on a plateau.
        if not any(e.in_simplex for e in self.exact.elements):
            near = best.astype(float)
            ends = [end for seed in range(SEARCHES) for end in search(self.exact.formula, self.data, near, i, seed)]
            for _, end in sorted(ends, key=lambda end: -end[0])[:2]:
                yield moved(self.exact, to_mpf(end), {i: value})

    @cached_property
    def _curvature(self):
        chart = Chart(self.exact, self.point, self._inside, curved=True)
        return chart, chart.derivatives()[2]

    def _along_ridge(self, i, value):
        """Points on the ridge's tangent. Each irregular parameter follows it in a line, or as a power."""
        chart, information = self._curvature
        if i not in chart.moving:
            return
        own = chart.moving.index(i)
        rest = [k for k in range(len(chart.moving)) if k != own]
        slopes = uphill(information[np.ix_(rest, rest)], -information[rest, own], longest=1e3)
        x, options = self.point, {}
        for k, slope in zip(rest, slopes, strict=True):
            j, rate = chart.moving[k], slope * chart.scales[k] / chart.scales[own]
            options[j] = [x[j] + rate * (value - x[i])]
            if self.result.verdicts[j] != "interior" and x[j] and value * x[i] > 0:
                power = rate * x[i] / x[j]
                options[j] += [x[j] * (value / x[i]) ** power] if abs(power) < 1e4 else []
        for choice in product(*options.values()):
            yield moved(self.exact, x, dict(zip(options, choice, strict=True)) | {i: value})
