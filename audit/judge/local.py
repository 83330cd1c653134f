"""Derivatives and Newton steps in mpmath, near one point."""

from itertools import combinations

import numpy as np
from mpmath import mp, mpf

# Beyond this many decades a parameter asks for no further digits in a derivative.
MOST_DECADES = 40


class Chart:
    """Coordinates around `point` for the elements in `moving`. The others are held.

    They are relative moves, on the natural scale or, if `curved`, in logarithms and logits, which cross no limit. The
    largest element of a simplex is no coordinate: it takes up what the others leave.
    """

    def __init__(self, exact, point, moving, curved):
        self.exact, self.point, self.curved = exact, point, curved
        self.moving = [i for i in moving if i != remainder_of(exact, point)]
        self.scales = np.array([self._scale(exact.elements[i], point[i]) for i in self.moving], object)

    @staticmethod
    def _scale(element, x):
        if element.is_boxed:
            return (x - element.lower) * (element.upper - x) / element.unit
        return x - element.lower if np.isfinite(element.lower) else max(abs(x), mpf(element.unit))

    def at(self, step):
        changes = {}
        for i, scale, u in zip(self.moving, self.scales, step, strict=True):
            element, x = self.exact.elements[i], self.point[i]
            if not self.curved or not np.isfinite(element.lower):
                changes[i] = x + scale * u
            elif element.is_boxed:
                below, above = (x - element.lower) * mp.exp(u), element.upper - x
                changes[i] = element.lower + (mpf(element.upper) - element.lower) * below / (below + above)
            else:
                changes[i] = element.lower + scale * mp.exp(u)
        return moved(self.exact, self.point, changes)

    def derivatives(self):
        """The value, the score and the information, by central differences."""
        h = mpf(10) ** -(10 + min(self.exact.magnitude(self.point), MOST_DECADES))
        axes = np.eye(len(self.moving), dtype=object) * h
        value = self.exact(self.point)
        up, down = (np.array([self.exact(self.at(sign * axis)) - value for axis in axes], object) for sign in (1, -1))
        second = np.diag(up + down)
        for i, j in combinations(range(len(axes)), 2):
            both = self.exact(self.at(axes[i] + axes[j])) + self.exact(self.at(-axes[i] - axes[j])) - 2 * value
            second[i, j] = second[j, i] = (both - second[i, i] - second[j, j]) / 2
        if not all(map(mp.isfinite, second.flat)):
            raise NoDerivatives
        return value, (up - down) / (2 * h), -second / h**2

    def errors(self, covariance):
        """The standard error of each element, from the covariance of the coordinates."""
        jacobian = np.zeros((len(self.point), len(self.moving)), object)
        for column, (i, scale) in enumerate(zip(self.moving, self.scales, strict=True)):
            jacobian[i, column] = scale
            if self.exact.elements[i].in_simplex:
                jacobian[remainder_of(self.exact, self.point), column] = -scale
        return np.array([float(mp.sqrt(row @ covariance @ row)) for row in jacobian])


class NoDerivatives(ArithmeticError):
    """The likelihood is not finite all around the point."""


def digits_for_derivatives(exact, point, digits_for_value):
    return digits_for_value + 25 + 2 * min(exact.magnitude(point), MOST_DECADES)


def remainder_of(exact, point):
    return max((i for i, e in enumerate(exact.elements) if e.in_simplex), key=point.__getitem__, default=None)


def moved(exact, point, changes):
    """The point with new values for some elements. A simplex keeps its sum."""
    result = point.copy()
    for i, value in changes.items():
        result[i] = mpf(value)
    members = [i for i, e in enumerate(exact.elements) if e.in_simplex]
    if members:
        taker = max(members, key=lambda i: (i not in changes, point[i]))
        result[taker] -= mp.fsum(result[members] - point[members])
    return result


def is_inside(exact, point):
    return all(e.room(x) >= 0 for e, x in zip(exact.elements, point, strict=True))


def directions(information, scaled=True):
    """Pairs of a curvature and a direction, in which the information is diagonal. `scaled` takes out the units."""
    if not len(information):
        return []
    sizes = np.array([mp.sqrt(abs(entry)) if scaled and entry else mpf(1) for entry in information.diagonal()], object)
    curvatures, vectors = mp.eigsy(mp.matrix((information / np.outer(sizes, sizes)).tolist()))
    return list(zip(curvatures, np.array(vectors.T.tolist(), object) / sizes, strict=True))


def uphill(information, score, longest=2):
    """Newton's step, turned uphill and cut to a length in each direction."""
    step = np.zeros(len(score), object)
    # Scaling would mix a flat element into the other directions, and cutting it short would cut them too.
    for curvature, direction in directions(information, scaled=False):
        if slope := direction @ score:
            step += direction * (slope / max(abs(curvature), abs(slope) * max(abs(direction)) / longest))
    return step


def climb(exact, point, moving, target, steps=25, curved=True):
    """Newton's method until the value reaches `target`. Gives the value, and whether it has settled short of that."""
    value = exact(point)
    for _ in range(steps):
        if value >= target or value == -mp.inf:
            break
        chart = Chart(exact, point, moving, curved)
        _, score, information = chart.derivatives()
        step = uphill(information, score)
        if step @ score < 1e-3 * min(target - value, 1):
            return value, True
        for shrink in range(12):
            trial = chart.at(step / 3**shrink)
            if is_inside(exact, trial) and (higher := exact(trial)) > value:
                point, value = trial, higher
                break
        else:
            break
    return value, False
