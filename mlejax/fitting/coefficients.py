"""Parameters that take their number and their labels from the columns that they multiply."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlejax.base import trees
from mlejax.base.wording import listing
from mlejax.data.coding import Codings
from mlejax.data.datasets import Datasets
from mlejax.data.designs import is_offset
from mlejax.parameters.declare import Parameter, free
from mlejax.parameters.schema import Schema, is_value

_FIRST_ROWS = 64
"""A column that varies among these is no intercept, and need not be read further."""


@dataclass(frozen=True)
class Coefficients:
    names: tuple[Any, ...]
    intercept: bool


def coefficients(*names: Any, intercept: bool = False) -> Coefficients:
    """Zeros, one for each column of the designs, matrices, frames or plain columns with these names in the row.

    They are labelled by those columns. `intercept` puts one more first. A penalty spares an intercept, and can
    standardise the others.

    Examples:
        >>> model = ml.Model(
        ...     lambda p, row: stats.norm.logpdf(row["y"], row["x"] @ p["b"]),
        ...     {"b": ml.coefficients("x")}, designs={"x": "age"},
        ... )
        >>> fit = model.fit({"y": [1.0, 3.0, 5.0], "age": [0.0, 1.0, 2.0]})
        >>> print(fit.names, fit.params["b"].round(2))
        ['b[Intercept]', 'b[age]'] [1. 2.]
    """
    return Coefficients(names, intercept)


def with_coefficients(params: Any, datasets: Datasets | None, codings: Codings) -> Any:
    """The declaration with each of `ml.coefficients` made a parameter. Without data, any parameter stands in."""
    if callable(params):
        return lambda data: with_coefficients(params(data), datasets, codings)
    leaves, template = trees.flatten(params, is_value)
    if not any(isinstance(leaf, Coefficients) for _, leaf in leaves):
        return params

    def declared(leaf: Any) -> Any:
        if not isinstance(leaf, Coefficients):
            return leaf
        return 0.0 if datasets is None else _parameter(leaf, datasets, codings)

    return trees.unflatten(template, [declared(leaf) for _, leaf in leaves])


def _parameter(wanted: Coefficients, datasets: Datasets, codings: Codings) -> Parameter:
    template = datasets.template if isinstance(datasets.template, dict) else {}
    columns: list[int | None] = [None] * wanted.intercept
    labels, is_labelled = ["Intercept"] * wanted.intercept, wanted.intercept
    for name in wanted.names:
        if name not in template:
            raise ValueError(f"The model asks for the column {name!r}, but the columns are {listing(template)}.")
        for label, position in (template[name] if isinstance(template[name], dict) else {name: template[name]}).items():
            shape = datasets.sources[position].shape
            own = [column for column in codings[name].columns if not is_offset(column)] if name in codings else None
            labels += own if own is not None else map(str, range(shape[-1])) if shape else [label]
            is_labelled |= own is not None or not shape
            columns.append(position)
    return replace(free(np.zeros(len(labels)), labels=labels if is_labelled else None), columns=tuple(columns))


def spreads(schema: Schema, datasets: Datasets, measured: bool) -> np.ndarray:
    """For each element, `spread_of` the column that it multiplies. Unless `measured`, all but an intercept's are 1."""
    result, (owner, rows), weights = np.ones(schema.elements), datasets.in_use(), datasets.weights_in_use()

    def of(position: int | None) -> np.ndarray:
        if position is None:
            return np.zeros(1)
        source = datasets.sources[position]
        if measured and datasets.count > 1 and (source.role != "shared" or datasets.weights is not None):
            raise ValueError("In fit_many, standardize=True needs the columns in shared=, and no weights.")
        values = np.ma.getdata(source.column.values).reshape(*source.column.shape[: source.axes], -1)
        first = source.take(owner[:_FIRST_ROWS], rows[:_FIRST_ROWS], values)
        own = np.ones(values.shape[-1])
        for column in np.flatnonzero(measured | (first == first[:1]).all(0)):
            own[column] = spread_of(source.take(owner, rows, values[..., column])[:, None], weights)[0]
        return own if measured else np.where(own == 0, 0.0, 1.0)

    for leaf, span in zip(schema.leaves, schema.spans, strict=True):
        if leaf.columns and len(rows):
            result[span] = np.concatenate(list(map(of, leaf.columns)))
    return result


def spread_of(matrix: Any, weights: Any) -> Any:
    """Each column's standard deviation, with the divisor n. That of an intercept is 0, and of a column of zeros 1."""
    xp, shares = matrix.__array_namespace__(), weights / weights.sum()
    is_constant = (matrix == matrix[0]).all(0)
    variances = xp.where(is_constant, 1.0, shares @ (matrix - shares @ matrix) ** 2)
    return xp.where(is_constant & (matrix[0] != 0), 0.0, xp.sqrt(variances))
