"""The information of many runs as a type. Solvers, verdicts and covariances ask it for operations, not for entries."""

import operator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_solve

LARGEST_SWEPT = 24
"""Up to this size, elementwise arithmetic across the lanes is faster than a LAPACK call for each."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dense:
    """A symmetric matrix for each run, in NumPy or JAX. An inverse is one too, so its `diagonal` is the variances.

    The runs are on leading axes, as are those of any vector that it meets. In a solver they are `lanes_last` instead,
    where they vectorise.
    """

    matrix: Any
    lanes_last: bool = field(default=False, metadata={"static": True})

    def __sub__(self, other: "Dense") -> "Dense":
        return self._with(self.matrix - other.matrix)

    def diagonal(self) -> Any:
        if self.lanes_last:
            return self.matrix.reshape(-1, self.matrix.shape[-1])[:: len(self.matrix) + 1]
        return self._xp.linalg.diagonal(self.matrix)

    def times(self, vector: Any, where: Any = None) -> Any:
        """The product with a vector. Columns that are not `where` are left out, and so need not be finite."""
        terms = self.matrix * self._pair(vector)[0]
        return (terms if where is None else self._xp.where(self._pair(where)[0], terms, 0.0)).sum(self._axes[0])

    def along(self, directions: Any) -> Any:
        """D' A D as a plain array, for runs on leading axes. Entries that no direction touches need not be finite."""
        return directions.mT @ self.masked(directions.any(-1)).matrix @ directions

    def norm(self) -> Any:
        """The largest sum of the sizes in a column, which bounds every eigenvalue."""
        return abs(self.matrix).sum(self._axes[0]).max(0 if self.lanes_last else -1)

    def is_within(self, bounds: Any) -> Any:
        """Whether the size of every entry is at most its row's bound. A NaN is not."""
        return (abs(self.matrix) <= self._pair(bounds)[0]).all(self._axes)

    def finite(self) -> "Dense":
        """With 0 for each entry that is not."""
        return self._with(self._xp.where(self._xp.isfinite(self.matrix), self.matrix, 0.0))

    def scaled(self, scale: Any) -> "Dense":
        """Divided by `scale` on both sides."""
        return self._with(self.matrix / operator.mul(*self._pair(scale)))

    def masked(self, free: Any) -> "Dense":
        """With 0 in the rows and columns that are not `free`."""
        return self._with(self._xp.where(operator.and_(*self._pair(free)), self.matrix, 0.0))

    def restricted(self, free: Any) -> "Dense":
        """Exactly symmetric, and the identity where it is not `free` or not finite, so that a `solve` is masked."""
        mean = (self.matrix + self.matrix.swapaxes(*self._axes)) / 2
        return self._with(self._xp.where(operator.and_(*self._pair(free)) & self._xp.isfinite(mean), mean, self._eye))

    def updated(self, vector: Any, divisor: Any) -> "Dense":
        """Plus v v' / divisor."""
        return self._with(self.matrix + operator.mul(*self._pair(vector)) / self._xp.expand_dims(divisor, self._axes))

    def solve(self, vector: jax.Array, shift: Any = 0.0) -> tuple[jax.Array, "Dense", jax.Array]:
        """For lanes. With A + shift I: the solution, the inverse, and whether that is definite, or else void."""
        inverse, definite = _invert(self.matrix + self._eye * shift)
        return self._with(inverse).times(vector), self._with(inverse), definite

    def logdet(self) -> jax.Array:
        return -2 * self.inverse_root()[1]

    def inverse_root(self) -> tuple[jax.Array, jax.Array]:
        """For lanes: R with R R' equal to the inverse, and the log determinant of R. It is for tiny sizes."""
        rest, basis, columns, logs = self.matrix, jnp.broadcast_to(1.0 * self._eye, self.matrix.shape), [], []
        for k in range(len(rest)):
            pivot, shares = rest[k, k], rest[k] / rest[k, k]
            columns.append(basis[:, k] * lax.rsqrt(pivot))
            logs.append(-jnp.log(pivot) / 2)
            rest, basis = rest - rest[:, k, None] * shares, basis - basis[:, k, None] * shares
        return jnp.stack(columns, axis=1), sum(logs[1:], logs[0])

    def spectrum(self, scale: Any, free: Any = None, outside: float = 1.0, largest: float = np.inf) -> tuple[Any, Any]:
        """For runs on leading axes: the eigenvalues and directions in units of `scale`, with the weakest first.

        A coordinate that is not `free` is a direction of its own, with the eigenvalue `outside`. Entries count as 0 if
        they are not finite, and as at most `largest`.
        """
        rows, columns = self._pair(scale)
        scaled = self._with(self._xp.clip(self.finite().matrix / rows / columns, -largest, largest)).finite().matrix
        both = True if free is None else operator.and_(*self._pair(free))
        return tuple(self._xp.linalg.eigh(self._xp.where(both, scaled, outside * self._eye)))

    def full(self) -> Any:
        """Every entry, for a result that is itself a matrix."""
        return self.matrix

    @property
    def _xp(self) -> Any:
        return self.matrix.__array_namespace__()

    @property
    def _axes(self) -> tuple[int, int]:
        return (0, 1) if self.lanes_last else (-2, -1)

    @property
    def _eye(self) -> Any:
        identity = self._xp.eye(self.matrix.shape[self._axes[0]], dtype=bool)
        return identity[:, :, None] if self.lanes_last else identity

    def _pair(self, vector: Any) -> tuple[Any, Any]:
        """The vector laid along the rows, and along the columns."""
        return (vector[:, None], vector[None]) if self.lanes_last else (vector[..., :, None], vector[..., None, :])

    def _with(self, matrix: Any) -> "Dense":
        return Dense(matrix, self.lanes_last)


Information = Dense
"""Every type that the information may have."""


def runs_first[Record](record: Record) -> Record:
    """A solver's arrays with the runs on the first axis."""

    def turned(each: Any) -> Any:
        return Dense(turned(each.matrix)) if isinstance(each, Dense) else each.T.copy()

    return jax.tree.map(turned, record, is_leaf=lambda each: isinstance(each, Dense))


def dot(a: jax.Array, b: jax.Array) -> jax.Array:
    """For each lane."""
    return (a * b).sum(0)


def _invert(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The inverse of a symmetric matrix in each lane, and whether the matrix is positive definite."""
    size = len(matrix)
    if size > LARGEST_SWEPT:

        def inverse(one: jax.Array) -> jax.Array:
            return cho_solve((jnp.linalg.cholesky(one), True), jnp.eye(size))

        # A card's library takes the whole batch in one call. On a CPU, that would start threads within our own.
        inverses = lax.platform_dependent(matrix.T, cpu=partial(lax.map, inverse), default=jax.vmap(inverse)).T
        return inverses, jnp.isfinite(Dense(inverses, True).diagonal()).all(0)

    def sweep(k: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        # Goodnight's sweep operator. Sweeping every pivot leaves minus the inverse.
        swept, definite = carry
        is_k = (jnp.arange(size) == k)[:, None]
        pivot = swept[k, k]
        row = jnp.where(is_k, -1.0, swept[k])
        kept = 1.0 - is_k
        return swept * (kept[:, None] * kept[None]) - row[:, None] * (row / pivot)[None], definite & (pivot > 0)

    swept, definite = lax.fori_loop(0, size, sweep, (matrix, jnp.ones(matrix.shape[-1], bool)))
    return -swept, definite
