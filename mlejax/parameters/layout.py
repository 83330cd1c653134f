"""The map between a vector of free coordinates and the parameters on their natural scale."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from mlejax.base.arrays import xp
from mlejax.parameters import transforms
from mlejax.parameters.schema import Leaf, Schema
from mlejax.parameters.transforms import ON_BOUND, Spec, Transform


class Piece(NamedTuple):
    """The elements of one leaf that share a transform, and their place in the free vector."""

    transform: Transform
    leaf: int
    elements: np.ndarray
    coordinates: slice

    def spec(self, spec: Any) -> Spec:
        first, last = self.elements[0], self.elements[-1]
        index = slice(first, last + 1) if last - first + 1 == len(self.elements) else self.elements
        return Spec(*(spec[..., row, index] for row in range(3)))


@jax.tree_util.register_static
class Layout:
    """`spec` has shape [..., 3, elements]: the held values, the lower limits and the upper limits.

    It is an argument, not part of the layout, so that its numbers can differ between datasets without a compilation.
    """

    def __init__(self, schema: Schema, held: np.ndarray, has_lo: np.ndarray, has_hi: np.ndarray) -> None:
        self.schema = schema
        self.pieces: list[Piece] = []
        self.size = 0
        self.fixed = held.copy()
        """Elements that cannot move: those held, and those that the held ones determine."""
        for number, (leaf, span) in enumerate(zip(schema.leaves, schema.spans, strict=True)):
            for transform, where in _partition(leaf, held[span], has_lo[span], has_hi[span]):
                coordinates = slice(self.size, self.size + transform.size)
                self.pieces.append(Piece(transform, number, span.start + where, coordinates))
                self.size += transform.size
                self.fixed[span.start + where] |= not transform.size
        self.logarithmic = np.concatenate([piece.transform.logarithmic for piece in self.pieces])
        self.limits = np.concatenate([piece.transform.limits for piece in self.pieces])
        """How many limits each coordinate can be put on."""
        self._is_diagonal = len(self.pieces) == len(schema.leaves) and all(
            piece.transform.is_elementwise for piece in self.pieces
        )
        self.key = tuple((piece.transform, piece.leaf, piece.elements.tobytes()) for piece in self.pieces)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and (self.key, self.schema.spans) == (other.key, other.schema.spans)

    def __hash__(self) -> int:
        return hash(self.key)

    @classmethod
    def natural(cls, schema: Schema) -> "Layout":
        """The layout whose coordinates are the elements themselves."""
        leaves = tuple(Leaf(leaf.name, "interval", leaf.shape, leaf.labels) for leaf in schema.leaves)
        none = np.zeros(schema.elements, bool)
        return cls(Schema(schema.template, leaves), none, none, none)

    @property
    def transformed(self) -> list[np.ndarray]:
        """For each parameter array, the elements that are computed from coordinates, and so are rounded."""
        marks = np.zeros(self.schema.elements, bool)
        for piece in self.pieces:
            marks[piece.elements] = piece.transform.logarithmic.any()
        return [np.asarray(each) for each in self.schema.split(marks)]

    def leaves(self, u: Any, spec: Any) -> list[Any]:
        """The parameter arrays at one point. This runs under JAX's transformations."""
        arrays = []
        for number, leaf in enumerate(self.schema.leaves):
            pieces = [piece for piece in self.pieces if piece.leaf == number]
            parts = [piece.transform.constrain(u[piece.coordinates], piece.spec(spec)) for piece in pieces]
            flat = xp.concatenate(parts or [u[:0]])
            if len(pieces) > 1:
                order = np.argsort(np.concatenate([piece.elements for piece in pieces]))
                # The derivative of an index is a scatter, which is slower to compile and to run than a few slices.
                runs = np.split(order, np.flatnonzero(np.diff(order) != 1) + 1)
                flat = flat[order] if len(runs) > 16 else xp.concatenate([flat[run[0] : run[-1] + 1] for run in runs])
            arrays.append(flat.reshape(leaf.shape))
        return arrays

    def constrain(self, u: np.ndarray, spec: np.ndarray) -> np.ndarray:
        return self._by_element(p.transform.constrain(u[:, p.coordinates], p.spec(spec)) for p in self.pieces)

    def unconstrain(self, values: np.ndarray, spec: np.ndarray) -> np.ndarray:
        return xp.hstack([p.transform.unconstrain(values[:, p.elements], p.spec(spec)) for p in self.pieces])

    def log_margin(self, u: np.ndarray, spec: np.ndarray) -> np.ndarray:
        """For each element, a number that falls to minus infinity as it nears the edge of its constraint."""
        return self._by_element(p.transform.log_margin(u[:, p.coordinates], p.spec(spec)) for p in self.pieces)

    def push(self, u: np.ndarray, spec: np.ndarray, tangents: np.ndarray) -> np.ndarray:
        """Carry directions of shape [batch, size, any] to the natural scale, as [batch, elements, any]."""
        return self._linearised(u, spec)(tangents)

    def _linearised(self, u: np.ndarray, spec: np.ndarray) -> transforms.Linear:
        maps = [(p.transform.linearised(u[:, p.coordinates], p.spec(spec)), p.coordinates) for p in self.pieces]
        return lambda tangents: self._by_element(push(tangents[:, own]) for push, own in maps)

    def jacobian(self, u: np.ndarray, spec: np.ndarray) -> np.ndarray:
        """The derivative of each element with respect to each coordinate."""
        return self.push(u, spec, np.broadcast_to(np.eye(self.size), (len(u), self.size, self.size)))

    def covariance(self, u: np.ndarray, spec: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """J V J', where J is the Jacobian. At a maximum this is the inverse information on the natural scale."""
        push = self._linearised(u, spec)
        if self.size == self.schema.elements and self._is_diagonal:
            slopes = push(xp.ones_like(u)[..., None])
            product = covariance * (slopes * slopes.mT)
        else:
            product = push(push(covariance).mT)
        return (product + product.mT) / 2

    def coordinates_behind(self, elements: np.ndarray) -> np.ndarray:
        """Which coordinates move any of the marked elements. In a coupled transform, all are taken to."""
        marks = [(piece.transform, elements[:, piece.elements]) for piece in self.pieces]
        whole = [(t, marked | (marked.any(1, keepdims=True) & (not t.is_elementwise))) for t, marked in marks]
        return xp.hstack([marked[:, : t.size] for t, marked in whole])

    def off_bounds(self, u: np.ndarray, starts: np.ndarray, depth: float) -> np.ndarray:
        """Coordinates that are on a limit, moved inside by exp(-depth) of its range or of the start's distance."""
        inside = xp.where(self.limits == 2, xp.sign(u) * depth, xp.where(starts > -ON_BOUND, starts, 0.0) - depth)
        return xp.where((self.limits > 0) & (xp.abs(u) == ON_BOUND), inside, u)

    def just_inside(self, values: np.ndarray, spec: np.ndarray) -> np.ndarray:
        """The coordinates of values that may lie on their limits."""
        lo, hi = spec[:, 1], spec[:, 2]
        margin = 1e-12 * np.where(np.isfinite(hi - lo), hi - lo, np.maximum(np.abs(values), 1e-3))
        inside = np.where(values <= lo, lo + margin, np.where(values >= hi, hi - margin, values))
        return self.unconstrain(np.where(self.fixed, values, inside), spec)

    def snap(self, values: np.ndarray, spec: np.ndarray, at_bound: np.ndarray) -> np.ndarray:
        """Put elements that have all but reached a limit of their own exactly on it."""
        own_limit = np.zeros(self.schema.elements, bool)
        for piece in self.pieces:
            own_limit[piece.elements] = isinstance(piece.transform, transforms.Bounded | transforms.Simplex)
        lo, hi = spec[:, 1], spec[:, 2]
        return xp.where(at_bound & own_limit, xp.where(values - lo < hi - values, lo, hi), values)

    def snapped(self, u: np.ndarray, spec: np.ndarray, at_bound: np.ndarray) -> np.ndarray:
        return self.snap(self.constrain(u, spec), spec, at_bound)

    def tighten(self, spec: np.ndarray) -> None:
        """Write into `spec` the limits that held elements put on the others of a simplex or an ordered vector."""
        for piece in self.pieces:
            transform, elements = piece.transform, piece.elements
            if isinstance(transform, transforms.Ordered):
                if transform.has_lo:
                    spec[:, 1, elements] = spec[:, 0, elements[0] - 1, None]
                if transform.has_hi:
                    spec[:, 2, elements] = spec[:, 0, elements[-1] + 1, None]
            elif isinstance(transform, transforms.Simplex) and transform.rows == 1:
                width, start = self.schema.leaves[piece.leaf].shape[-1], self.schema.spans[piece.leaf].start
                row = start + (elements[0] - start) // width * width + np.arange(width)
                spec[:, 2, elements] = 1 - spec[:, 0, np.setdiff1d(row, elements)].sum(-1, keepdims=True)

    def _by_element(self, parts: Iterator[np.ndarray]) -> np.ndarray:
        joined = xp.concatenate(list(parts), axis=1)
        if len(self.pieces) == len(self.schema.leaves):
            return joined
        return joined[:, np.argsort(np.concatenate([piece.elements for piece in self.pieces]))]


def _partition(
    leaf: Leaf, held: np.ndarray, has_lo: np.ndarray, has_hi: np.ndarray
) -> Iterator[tuple[Transform, np.ndarray]]:
    """The transforms of one leaf, each with the positions of the elements that it covers."""
    moving = np.flatnonzero(~held)
    if leaf.is_matrix and moving.size:
        pattern = tuple(map(tuple, held.reshape(leaf.shape).tolist()))
        yield transforms.PositiveDefinite(held.size, pattern), np.arange(held.size)
        return
    if held.any():
        yield transforms.Held(int(held.sum())), np.flatnonzero(held)
    if not moving.size:
        return
    if leaf.kind == "simplex" and not held.any():
        yield transforms.Simplex(held.size, held.size // leaf.shape[-1]), moving
    elif leaf.kind == "simplex":
        for row in np.split(moving, np.flatnonzero(np.diff(moving // leaf.shape[-1])) + 1):
            yield transforms.Simplex(len(row), 1), row
    elif leaf.kind == "ordered":
        for run in np.split(moving, np.flatnonzero(np.diff(moving) > 1) + 1):
            yield transforms.Ordered(len(run), bool(run[0] > 0), bool(run[-1] < held.size - 1)), run
    else:
        for lo, hi in [(False, False), (True, False), (False, True), (True, True)]:
            if (where := moving[(has_lo[moving] == lo) & (has_hi[moving] == hi)]).size:
                yield (transforms.Bounded(len(where), lo, hi) if lo or hi else Transform(len(where))), where
