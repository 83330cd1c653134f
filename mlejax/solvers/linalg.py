"""Linear algebra on many small matrices, with the lanes last."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve

_LARGEST_SWEPT = 24


def dot(a: jax.Array, b: jax.Array) -> jax.Array:
    return (a * b).sum(0)


def times(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """A symmetric matrix times a vector."""
    return (matrix * vector[:, None]).sum(0)


def identity(matrix: jax.Array) -> jax.Array:
    return jnp.eye(len(matrix), dtype=bool)[:, :, None]


def diagonal(matrix: jax.Array) -> jax.Array:
    return matrix.reshape(-1, matrix.shape[-1])[:: len(matrix) + 1]


def invert(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The inverse of a symmetric matrix, and whether the matrix is positive definite. If not, the inverse is void.

    Batched LAPACK calls are slow on small matrices.
    """
    size = len(matrix)
    if size > _LARGEST_SWEPT:
        inverses = lax.map(lambda a: cho_solve((jnp.linalg.cholesky(a), True), jnp.eye(size)), matrix.T).T
        return inverses, jnp.isfinite(diagonal(inverses)).all(0)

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


def inverse_root(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """R with R R' equal to the inverse, and the log determinant of R. It is unrolled, so the matrix should be tiny."""
    rest, basis, columns, logs = matrix, jnp.broadcast_to(1.0 * identity(matrix), matrix.shape), [], []
    for k in range(len(matrix)):
        pivot, shares = rest[k, k], rest[k] / rest[k, k]
        columns.append(basis[:, k] * lax.rsqrt(pivot))
        logs.append(-jnp.log(pivot) / 2)
        rest, basis = rest - rest[:, k, None] * shares, basis - basis[:, k, None] * shares
    return jnp.stack(columns, axis=1), sum(logs[1:], logs[0])
