"""Turn the usual mistakes in a density into short errors that say what to write instead."""

import traceback
from collections.abc import Sequence
from typing import Any, NoReturn

import jax

from mlejax.base.wording import listing
from mlejax.compiler.source import users_line
from mlejax.data.columns import Column

_ADVICE = {
    "text": "Convert it to numbers, or code its categories as integers from 0 or as indicator columns.",
    "categories": "Use its integer codes, or indicator columns.",
    "dates or durations": "Convert it to a number, such as days since the first.",
}
WHOLE_DATASET = "ml.Model gives the density one row at a time. A formula for a whole dataset goes in ml.Model.joint."


@jax.tree_util.register_pytree_node_class
class UnusableColumn:
    """Stands in a row for a column that is not numeric. It can be passed around, but any use of it is an error."""

    def __init__(self, complaint: str) -> None:
        self.complaint = complaint

    @classmethod
    def of(cls, column: Column) -> "UnusableColumn":
        advice = _ADVICE.get(column.holds, "It must hold numbers, or arrays of one shape.")
        return cls(f"{column.title} holds {column.holds}, and the density uses it. {advice}")

    def refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(self.complaint)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or name in ("aval", "dtype", "shape", "sharding"):
            raise AttributeError(name)
        self.refuse()

    def tree_flatten(self) -> tuple[tuple[()], str]:
        return (), self.complaint

    @classmethod
    def tree_unflatten(cls, complaint: str, children: Any) -> "UnusableColumn":
        return cls(complaint)


_BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or"]
_OTHER = ["eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "invert", "bool", "hash", "index", "float", "getitem"]
for _name in [*_BINARY, *(f"r{name}" for name in _BINARY), *_OTHER, "contains", "array"]:
    setattr(UnusableColumn, f"__{_name}__", UnusableColumn.refuse)


def explain(error: Exception, columns: Sequence[Column], params: Sequence[str], by_rows: bool) -> Exception | None:
    """A better error than the one that tracing raised, if there is one."""
    frames = [(frame.f_code.co_filename, number) for frame, number in traceback.walk_tb(error.__traceback__)]
    where, text = users_line(reversed(frames)), str(error)
    if UnusableColumn.__name__ in text:
        return ValueError(
            f"At {where}: " + " ".join(UnusableColumn.of(c).complaint for c in columns if c.dtype is None)
        )
    if isinstance(error, KeyError):
        names = listing([repr(column.name) for column in columns if column.name] or ["not named"])
        return ValueError(
            f"At {where}, the density asks for {text}, which does not exist. The parameters are {listing(params)}, "
            f"and the columns are {names}."
        )
    if isinstance(error, jax.errors.TracerBoolConversionError):
        advice = "Python's if, while, and, or, max and min cannot be traced. Use jnp.where, &, | or jnp.maximum."
    elif isinstance(error, jax.errors.TracerArrayConversionError | jax.errors.TracerIntegerConversionError):
        advice = (
            "NumPy and SciPy cannot be traced. Use jax.numpy for numpy (jnp.log for np.log), jax.scipy.stats for "
            "scipy.stats and jax.scipy.special for scipy.special. To index an array by a column, make it a jnp.array."
        )
    elif isinstance(error, jax.errors.ConcretizationTypeError):
        advice = "a plain Python number is needed here. Use jax.numpy for math (jnp.log for math.log), and no float()."
    elif isinstance(error, jax.errors.NonConcreteBooleanIndexError):
        advice = "indexing by a mask gives an array of unknown size. Use jnp.where."
    elif "unsupported operand" in text and "'dict'" in text:
        advice = "a frame or a dict reaches the density as a dict of columns. For a matrix, pass frame.to_numpy()."
    elif "Indexer must have integer" in text:
        advice = "an index is a float. Convert its column to integers before fitting."
    elif by_rows and any(sign in text for sign in ("unsized object", "0-d array", "0-dimensional", "tuple index")):
        advice = f"a single value is used as an array. {WHOLE_DATASET}"
    else:
        return None
    return ValueError(f"At {where}: {advice}")
