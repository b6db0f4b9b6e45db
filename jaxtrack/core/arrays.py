"""Array primitives that the rest of the JAX code is written with."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

TILE = 16  # Cells are stored in tiles of this many rows. A tile lies in one frame and follows one map.


def gather_rows(values: ArrayLike, index: Int[ArrayLike, "..."]) -> Array:
    """The rows of `values` at `index`. An index of -1 gives row 0."""
    return jnp.asarray(values).at[index].get(mode="clip", wrap_negative_indices=False)


def segment_sum(values: Array, index: Int[Array, "..."], size: int) -> Array:
    """The sum of `values` in each of `size` segments. `index` must be in bounds."""
    zeros = jnp.zeros((size, *values.shape[index.ndim :]), values.dtype)
    return zeros.at[index].add(values, mode="promise_in_bounds", wrap_negative_indices=False)


def find_segment_maxima(
    values: Float[Array, " n"], index: Int[Array, " n"], size: int, count: int
) -> Int[Array, "count size"]:
    """For each segment, the indices of its `count` largest positive `values`, then -1."""
    position = jnp.arange(len(values))

    def select_next(remaining: Array, _: None) -> tuple[Array, Array]:
        peak = jnp.zeros(size, values.dtype).at[index].max(remaining, mode="promise_in_bounds")
        is_peak = (remaining > 0) & (remaining == gather_rows(peak, index))
        best = jnp.full(size, -1).at[index].max(jnp.where(is_peak, position, -1), mode="promise_in_bounds")
        return jnp.where(gather_rows(best, index) == position, 0, remaining), best

    return jax.lax.scan(select_next, jax.lax.stop_gradient(values), length=count)[1]


def find_smallest(scores: Float[Array, "n columns"], count: int) -> Int[Array, "count columns"]:
    """For each column, the rows of its `count` smallest finite `scores` in ascending order, then -1.

    Scores must not be negative. Their lowest bits are replaced by the row index, so that a plain minimum
    selects, which vectorises where a sort does not.
    """
    mask = (1 << max(len(scores) - 1, 1).bit_length()) - 1
    bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(scores).astype(jnp.float32), jnp.int32)
    keys = bits & ~mask | jnp.arange(len(scores), dtype=jnp.int32)[:, None]
    infinite = jnp.int32(0x7F800000)

    def select_next(previous: Array, _: None) -> tuple[Array, Array]:
        key = jnp.min(jnp.where(keys > previous, keys, infinite), axis=0)
        return key, key

    selected = jax.lax.scan(select_next, jnp.full(scores.shape[1], -1, jnp.int32), length=count)[1]
    return jnp.where(selected < infinite, selected & mask, -1)


def select_rows(values: Array, index: Int[Array, "count columns"]) -> Array:
    """`values[index[r, c], c]` for every r and c. An index of -1 gives row 0."""
    return gather_rows(
        values.reshape(-1, *values.shape[2:]),
        jnp.maximum(index, 0) * values.shape[1] + jnp.arange(values.shape[1]),
    )


def materialize_array(values: Array) -> Array:
    """`values`, computed once. XLA otherwise repeats a long but simple computation in each of its consumers."""
    return jax.lax.optimization_barrier(values)


def matmul(a: ArrayLike, b: ArrayLike) -> Array:
    """A matrix product at full precision, which GPUs and TPUs otherwise lower."""
    return jnp.matmul(a, b, precision="highest")


@jax.tree_util.register_pytree_node_class
class Vector(tuple[Array, ...]):
    """The components of a short vector. Under `vmap` each is an array of its own, which XLA vectorises far better
    than a trailing axis of 2 or 3."""

    def tree_flatten(self) -> tuple[tuple[Array, ...], None]:
        return tuple(self), None

    @classmethod
    def tree_unflatten(cls, _: None, components: tuple[Array, ...]) -> "Vector":
        return cls(components)

    def __add__(self, other: "Vector") -> "Vector":  # type: ignore[override]
        return Vector(a + b for a, b in zip(self, other, strict=True))

    def __sub__(self, other: "Vector") -> "Vector":
        return Vector(a - b for a, b in zip(self, other, strict=True))

    def __mul__(self, factor: ArrayLike) -> "Vector":
        return Vector(each * factor for each in self)


def dot(a: Vector | Float[Array, "dim ..."], b: Vector | Float[Array, "dim ..."]) -> Float[Array, "..."]:
    """The inner product over a short leading axis. Unrolled, it fuses with its consumers; a reduction does not."""
    return sum(a[n] * b[n] for n in range(len(a)))  # type: ignore[return-value]


def sum_rows(values: Float[Array, "rows ..."]) -> Float[Array, "..."]:
    """The sum over a short leading axis, unrolled for the same reason."""
    return sum(jnp.unstack(values))  # type: ignore[return-value]


def squared_norm(vector: Vector | Float[Array, "dim ..."]) -> Float[Array, "..."]:
    return dot(vector, vector)


def fill_missing(values: ArrayLike, fill: ArrayLike = 0.0) -> Array:
    """`values` with NaN replaced by `fill`. Applied before a nonlinearity, it keeps NaN out of gradients."""
    return jnp.where(jnp.isnan(values), fill, values)


def invert_positive_definite(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The inverse, by the sweep operator.

    On a CPU, LAPACK starts threads even for these small systems, which stall on a busy machine.
    """
    scale = jax.lax.rsqrt(jnp.diagonal(matrix))  # With a unit diagonal, the sweeps cancel no digits.
    matrix, eye = matrix * scale * scale[:, None], jnp.eye(len(matrix), dtype=matrix.dtype)

    def get_pivot_row(matrix: Array, pivot: Array | int) -> tuple[Array, Array]:
        row = matrix[pivot] - eye[pivot]
        return row, row / matrix[pivot, pivot]

    def sweep_pivot(pivot: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        # The next pivot row is carried, since XLA would otherwise repeat its division for every entry.
        matrix = carry[0] - carry[1][:, None] * carry[2]
        return matrix, *get_pivot_row(matrix, jnp.minimum(pivot + 1, len(matrix) - 1))

    matrix = jax.lax.fori_loop(0, len(matrix), sweep_pivot, (matrix, *get_pivot_row(matrix, 0)))[0]
    return (2 * eye - matrix) * scale * scale[:, None]
