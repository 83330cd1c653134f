"""Compile a whole program as a single CPU kernel.

XLA makes a kernel of each fused operation and dispatches them one by one, which costs more than the arithmetic when
arrays are small. It compiles only the tiniest loops whole, by marking them with an attribute. Here the same attribute
is put on whole programs, which halves both their time to compile and their time to run.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend import core

_FIRST_UNTESTED_JAX = (0, 13)
# This emitter can call no library and start no thread.
_OPTIONS: dict[str, Any] = {
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,tree_reduction_rewriter",
}
_NAMES = """
    add add_any sub mul div neg abs sign max min clamp floor ceil round rem square integer_pow pow sqrt rsqrt
    exp exp2 expm1 log log1p logistic sin cos tan asin acos atan atan2 sinh cosh tanh erf erfc lgamma digamma polygamma
    log2 cbrt asinh acosh atanh sinpi cospi one_minus_square polynomial bessel_i0e bessel_i1e shift_right_arithmetic
    eq ne lt le gt ge and or xor not is_finite select_n shift_left shift_right_logical
    convert_element_type bitcast_convert_type stop_gradient copy iota empty empty2
    broadcast_in_dim reshape squeeze transpose rev slice split concatenate stack unstack pad
    dynamic_slice dynamic_update_slice gather dot_general
    reduce reduce_sum reduce_prod reduce_max reduce_min reduce_and reduce_or argmax argmin cumsum
    jit closed_call eval_jaxpr custom_jvp_call custom_vmap_call cond while scan
"""
PRIMITIVES = frozenset(_NAMES.split())
_DTYPES = (np.float64, np.int64, np.int32, np.bool_)
_LARGEST_PRODUCT = 2**16
"""In multiplications. A library is faster beyond this."""


class _NotOneKernel(Exception):
    pass


def as_one_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark all or part of a program that goes to `compile_serial`.

    XLA quietly ignores the mark on a part that copies a large array, or that reads several side by side. So a loop over
    a large table should stay outside.
    """

    def marked(*args: Any) -> Any:
        jaxpr, shapes = jax.make_jaxpr(lambda *arrays: function(*arrays), return_shape=True)(*args)
        if not all(map(_is_supported, _equations(jaxpr))):
            raise _NotOneKernel
        leaves = jax.tree.leaves(args)

        def inner(filled: dict[int, jax.Array]) -> Any:
            operands = [filled[i] if leaf.size else jnp.zeros_like(leaf) for i, leaf in enumerate(leaves)]
            # XLA aborts on an operand that the kernel does not read, so one element of each goes into a result.
            witness = sum(array.ravel()[0].astype(float) for array in filled.values())
            return core.jaxpr_as_fun(jaxpr)(*operands), witness

        results = jax.jit(inner)({i: leaf for i, leaf in enumerate(leaves) if leaf.size})
        results, _ = lax.optimization_barrier(set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false"))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return marked


def compile_serial(function: Callable[..., Any], args: Any, options: dict[str, Any], donated: int = 0) -> Any:
    """For one CPU thread. None if a marked part does anything that one kernel is not known to do well."""
    if jax.__version_info__ >= _FIRST_UNTESTED_JAX:
        return None
    try:
        program = jax.jit(lambda *arrays: function(*arrays), donate_argnums=range(donated))
        return program.lower(*args).compile(options | _OPTIONS)
    except (_NotOneKernel, jax.errors.JaxRuntimeError):
        return None


def _equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for body in core.jaxprs_in_params(equation.params):
            yield from _equations(body)


def _is_supported(equation: Any) -> bool:
    name = equation.primitive.name
    if name not in PRIMITIVES or not all(var.aval.dtype in _DTYPES for var in equation.outvars):
        return False
    if name != "dot_general":
        return True
    (contracted, _), _ = equation.params["dimension_numbers"]
    terms = math.prod(equation.invars[0].aval.shape[axis] for axis in contracted)
    return bool(equation.outvars[0].aval.size * terms <= _LARGEST_PRODUCT)
