"""Turn a frame and an R-style formula into a response and a design."""

from typing import Any

import numpy as np

RESPONSE, DESIGN = "(response)", "(design)"


def with_design(formula: str, data: Any) -> dict[Any, Any]:
    """The table's own columns, and two more. A row that lacks a variable of the formula is NaN in both."""
    import formulaic
    import narwhals as nw
    import pandas as pd

    if not isinstance(data, pd.DataFrame):
        data = pd.DataFrame(data) if isinstance(data, dict) else nw.from_native(data, eager_only=True).to_pandas()
    try:
        sides = formulaic.model_matrix(formula, data.reset_index(drop=True), context={})
    except formulaic.errors.FormulaicError as error:
        raise ValueError(f"The formula {formula!r} cannot be applied to these data: {error}") from None
    if not hasattr(sides, "lhs") or sides.lhs.shape[1] != 1:
        raise ValueError(f"The left of the formula {formula!r} must be one numeric column, as in 'y ~ x'.")
    response, design = (
        pd.DataFrame(side).astype(np.float64).reindex(range(len(data))) for side in (sides.lhs, sides.rhs)
    )
    return {name: data[name] for name in data.columns} | {
        RESPONSE: response.iloc[:, 0].to_numpy(),
        DESIGN: design.set_axis(data.index),
    }
