"""Turn a frame and an R-style formula into a response and a design."""

__lazy_modules__ = ["narwhals"]

from typing import Any

import narwhals as nw
import numpy as np

DESIGN = "(design)"


def response_of(formula: str) -> tuple[str, bool]:
    """The name of the response's column, and whether that is the user's own rather than an expression."""
    left = formula.partition("~")[0].strip()
    quoted = left.startswith("`") and left.endswith("`") and left.count("`") == 2
    return (left[1:-1], True) if quoted else (left, left.replace(".", "_").isidentifier())


def with_design(formula: str, data: Any) -> dict[Any, Any]:
    """The table's own columns, the design, and the response if that is an expression."""
    import formulaic
    import pandas as pd

    if not isinstance(data, pd.DataFrame):
        data = pd.DataFrame(data) if isinstance(data, dict) else nw.from_native(data, eager_only=True).to_pandas()
    response, is_plain = response_of(formula)
    try:
        sides = formulaic.Formula(formula, _context={"__formulaic_variables_available__": list(data.columns)})
        added = {DESIGN: _evaluated(sides.rhs, data)} | ({} if is_plain else {response: _evaluated(sides.lhs, data)})
    except (formulaic.errors.FormulaicError, AttributeError) as error:
        raise ValueError(f"The formula {formula!r} cannot be applied to these data: {error}") from None
    if not is_plain:
        if added[response].shape[1] != 1:
            raise ValueError(f"The left of the formula {formula!r} must be one numeric column, as in 'y ~ x'.")
        added[response] = added[response].iloc[:, 0]
    return {name: data[name] for name in data.columns} | added


def _evaluated(side: Any, data: Any) -> Any:
    """A row that lacks a variable is NaN in the columns made from it, so that an error names those."""
    import pandas as pd

    table = data.reset_index(drop=True)
    matrix = side.get_model_matrix(table, context={})
    gaps = table[list(matrix.model_spec.variables_by_source.get("data", ()))].isna()
    incomplete = gaps.any(axis=1)
    if incomplete.any() and not table.index[~incomplete].isin(matrix.index).all():
        # One gap spoils every row of a transform such as scale().
        matrix = side.get_model_matrix(table[~incomplete], context={})
    result = pd.DataFrame(matrix).astype(np.float64).reindex(table.index)
    lost = np.array(result.isna().any(axis=1) & incomplete)
    if lost.any():
        absent = np.zeros(result.shape, bool)
        for name in gaps:
            absent[:, matrix.model_spec.variable_indices[name]] |= gaps[[name]].to_numpy()
        result = result.mask(lost[:, None] & absent.any(1, keepdims=True) & ~absent, 0.0)
    return result.set_axis(data.index)
