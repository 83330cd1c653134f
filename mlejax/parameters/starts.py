"""Combine a model's declared parameters with `start=` and `fixed=`, for one dataset or many."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from mlejax.base.labels import Labelled, index_of, labels_of, places_of
from mlejax.parameters.declare import Parameter
from mlejax.parameters.layout import Layout
from mlejax.parameters.schema import Leaf, Schema, named_values, read_declaration

_REDECLARED_AT_FIRST = 24
"""If so many replicates have the fit's own limits, the limits do not follow the data."""


class Starts(NamedTuple):
    """Where each dataset's solve begins. `faults` says why a dataset has no valid start."""

    layout: Layout
    point: np.ndarray
    spec: np.ndarray
    limits: np.ndarray
    faults: dict[int, str]


class Batch(NamedTuple):
    """What starts may depend on. `align` puts values that are indexed by label in the order of the datasets."""

    size: int = 1
    dataset: Callable[[int], Any] = lambda _: None
    align: Callable[[Any], Any] = lambda value: value
    many: bool = False
    usable: Any = (0,)
    only_shapes: bool = False
    """Whether one dataset is enough, and its values need not be valid."""
    guesses: Iterable[tuple[np.ndarray, Any]] | None = None
    """From a model's `starts`: some datasets, and values for them. With these, one dataset declares for all."""


_ONE = Batch()


def resolve_starts(params: Any, start: Any, fixed: Mapping[str, Any] | None, batch: Batch) -> Starts:
    faults: dict[int, str] = {}
    schema, spec = _declared(params, batch, faults)
    if batch.guesses is not None and not batch.only_shapes:
        spec = _guessed(schema, _for_each_dataset(spec, batch), batch)
    if callable(start):
        spec = _for_each_dataset(spec, batch)
        for dataset, values in _call_on_each(start, batch, faults):
            assign(schema, spec[dataset : dataset + 1], values, "start")
    elif start is not None:
        spec, _ = assign(schema, spec, start, "start", batch)

    held = np.concatenate([_held_by_declaration(leaf) for leaf in schema.leaves])
    declared = spec[:, 0].copy()
    if fixed is not None:
        spec, assigned = assign(schema, spec, fixed, "fixed", batch)
        held |= assigned
    violations = _violations(schema, np.broadcast_to(declared, spec[:, 0].shape), spec, held)
    for dataset, fault in () if batch.only_shapes else violations:
        if len(spec) == 1 and not (batch.many and (callable(params) or callable(start))):
            raise ValueError(fault)
        faults.setdefault(dataset, fault)

    usable = np.delete(np.arange(len(spec)), list(faults)) if len(spec) > 1 else np.zeros(1, int)
    finite = np.isfinite(spec[usable if usable.size else [0], 1:])
    if (finite != finite[:1]).any():
        raise ValueError("A limit of a parameter is finite for some datasets and infinite for others.")
    layout = Layout(schema, held, *finite[0])
    limits = spec[:, 1:].copy()
    layout.tighten(spec)
    # A start that held elements have made infeasible moves to the middle of what they leave.
    point = np.nan_to_num(layout.unconstrain(spec[:, 0], spec), nan=0.0, posinf=0.0, neginf=0.0)
    point, spec, limits = (np.broadcast_to(a, (batch.size, *a.shape[1:])) for a in (point, spec, limits))
    return Starts(layout, point, spec, limits, faults)


def redeclared(starts: Starts, params: Callable[[Any], Any], dataset: Callable[[int], Any]) -> Starts:
    """The starts for resampled datasets, if their limits or declared constants depend on the data."""
    layout, count = starts.layout, len(starts.point)
    constant = np.concatenate([_held_by_declaration(leaf) for leaf in layout.schema.leaves])

    def declared(number: int) -> np.ndarray:
        schema, numbers = read_declaration(params(dataset(number)))
        if schema.elements != layout.schema.elements:
            raise ValueError("The parameters' shapes depend on the values of the data, so they change when resampled.")
        return numbers

    tried = np.unique(np.linspace(0, count - 1, _REDECLARED_AT_FIRST).astype(int))
    numbers = np.array([declared(number) for number in tried])
    same_constants = numbers[:, 0, constant] == starts.spec[tried, 0][:, constant]
    if (numbers[:, 1:] == starts.limits[tried]).all() and same_constants.all():
        return starts
    numbers = np.array([declared(number) for number in range(count)])
    spec = np.where((layout.fixed & ~constant) & (np.arange(3) == 0)[:, None], starts.spec, numbers)
    layout.tighten(spec)
    point = layout.unconstrain(layout.constrain(starts.point, starts.spec), spec)
    point = np.where(np.isfinite(point), point, np.nan_to_num(layout.unconstrain(spec[:, 0], spec)))
    return Starts(layout, point, spec, numbers[:, 1:], {})


def check_declaration(params: Any) -> None:
    """Raise if parameters that do not depend on the data are declared wrongly."""
    if not callable(params):
        resolve_starts(params, None, None, _ONE)


def assign(
    schema: Schema, spec: np.ndarray, values: Any, option: str, batch: Batch = _ONE
) -> tuple[np.ndarray, np.ndarray]:
    """Write `values`, which name leaves or single elements, into `spec`. Also gives the elements written."""
    spans = {leaf.name: (leaf, span) for leaf, span in zip(schema.leaves, schema.spans, strict=True)}
    assigned = np.zeros(schema.elements, bool)
    if (index := index_of(values)) is not None and values.ndim == 1 and set(index) <= {*spans, *schema.names}:
        values = dict(values)
    for name, value in named_values(values)[0]:
        if isinstance(value, Parameter | str):
            raise ValueError(f"{option}= takes plain numbers, and the one for {name} is not. Constraints go in Model.")
        if schema.random and name in (leaf.name for leaf in schema.random.own.leaves):
            if option == "fixed":
                raise ValueError(f"{name} is random, so fixed= cannot hold it. Declare it with ml.fixed.")
            # So that the params of a fit can be passed back. The modes are found afresh.
            continue
        if name == "theta" and len(spans) == 1:
            (name,) = spans
        if name in spans:
            leaf, span = spans[name]
            labelled = _by_label(leaf, value, f"The value of {name} in {option}=")
            shape, where = labelled.shape, span.start + labelled.ravel()
        else:
            shape, where = (), _element_positions(schema, name, option)
        array = np.asarray(batch.align(value) if batch.many and np.ndim(value) > len(shape) else value, np.float64)
        if batch.many and array.shape == (batch.size, *shape):
            spec = _for_each_dataset(spec, batch)
            spec[:, 0, where] = array.reshape(batch.size, -1)
        elif array.shape in (shape, ()):
            spec[:, 0, where] = array.ravel()
        else:
            each = f", or {(batch.size, *shape)} for one per dataset" if batch.many else ""
            raise ValueError(f"{option}= gives {name} the shape {array.shape}, but it needs {shape}{each}.")
        assigned[where] = True
    return spec, assigned


def _by_label(leaf: Leaf, value: Any, what: str) -> np.ndarray:
    """The elements of a parameter that `value` is for. Estimates go by position where the parameter has no labels."""
    elements = np.arange(math.prod(leaf.shape)).reshape(leaf.shape)
    for axis, spec, own in zip(
        range(-1, -len(leaf.shape) - 1, -1), labels_of(value)[::-1], leaf.labels[::-1], strict=False
    ):
        if spec is not None and (own is not None or not isinstance(value, Labelled)):
            elements = elements.take(places_of(spec, own or list(map(str, range(leaf.shape[axis]))), what), axis)
    return elements


def _element_positions(schema: Schema, name: str, option: str) -> np.ndarray:
    """The position of an element, and of its mirror image if it is in a symmetric matrix."""
    position = schema.position(name, f"{option}=")
    return np.array([position, schema.mirrored[position]])


def _for_each_dataset(spec: np.ndarray, batch: Batch) -> np.ndarray:
    return spec if len(spec) == batch.size else np.repeat(spec, batch.size, axis=0)


def _declared(params: Any, batch: Batch, faults: dict[int, str]) -> tuple[Schema, np.ndarray]:
    if not callable(params):
        schema, numbers = read_declaration(params)
        return schema, numbers[None]
    declarations = ((dataset, *read_declaration(tree)) for dataset, tree in _call_on_each(params, batch, faults))
    first, schema, numbers = next(declarations)
    spec = _for_each_dataset(numbers[None], batch)
    for dataset, other, numbers in () if batch.only_shapes or batch.guesses is not None else declarations:
        if other.whole.leaves != schema.whole.leaves:
            raise ValueError(
                f"The parameters of dataset {dataset} differ in name or shape from those of dataset {first}. "
                "Datasets in one batch must share them."
            )
        spec[dataset] = numbers
    return schema, spec


def _guessed(schema: Schema, spec: np.ndarray, batch: Batch) -> np.ndarray:
    """A guess that breaks its constraint, as on data that are all alike, gives way to the declared start."""
    guessed = spec.copy()
    for datasets, values in batch.guesses or ():
        guessed[datasets] = assign(schema, guessed[datasets], values, "starts", Batch(len(datasets), many=True))[0]
    value, lo, hi = guessed.transpose(1, 0, 2)
    for leaf, span in zip(schema.leaves, schema.spans, strict=True):
        inside = ((lo[:, span] < value[:, span]) & (value[:, span] < hi[:, span]) | _held_by_declaration(leaf)).all(1)
        valid = inside & _whole_array_rule(leaf, np.nan_to_num(value[:, span]).reshape(-1, *leaf.shape))[0]
        spec[valid, 0, span] = value[valid, span]
    return spec


def _call_on_each(function: Callable[[Any], Any], batch: Batch, faults: dict[int, str]) -> Iterator[tuple[int, Any]]:
    """The function's result for each dataset. It may fail for some, but not for all."""
    errors = []
    for dataset in batch.usable:
        try:
            result = function(batch.dataset(dataset))
        except KeyError as error:
            raise ValueError(
                f"The function that gives the starts asks for {error}, which is not in the data."
            ) from None
        except (ArithmeticError, ValueError, IndexError) as error:
            errors.append(error)
            faults[int(dataset)] = f"The function that gives the starts failed on this dataset: {error}"
        else:
            yield int(dataset), result
    if errors and len(errors) == len(batch.usable):
        raise errors[0]


def _held_by_declaration(leaf: Leaf) -> np.ndarray:
    if leaf.kind == "correlation":
        return np.eye(leaf.shape[0], dtype=bool).ravel()
    return np.full(leaf.shape, leaf.kind == "fixed").ravel()


def _violations(schema: Schema, starts: np.ndarray, spec: np.ndarray, held: np.ndarray) -> Iterator[tuple[int, str]]:
    """The datasets whose starts or held values break a constraint. Only a held value may lie on a limit."""
    value, lo, hi = spec.transpose(1, 0, 2)
    inside = np.where(held, (lo <= value) & (value <= hi), (lo < value) & (value < hi))
    for dataset in np.flatnonzero(~inside.all(1)):
        i = int(np.argmin(inside[dataset]))
        what = f"The {'fixed value' if held[i] else 'start'} of {schema.names[i]} is {value[dataset, i]:g}"
        strictly = "" if held[i] else "strictly "
        yield int(dataset), f"{what}, but it must lie {strictly}between {lo[dataset, i]:g} and {hi[dataset, i]:g}."
    for leaf, span in zip(schema.leaves, schema.spans, strict=True):
        whole = bool(held[span].all())
        arrays = np.nan_to_num((value if whole else starts)[:, span]).reshape(len(value), *leaf.shape)
        valid, rule = _whole_array_rule(leaf, arrays)
        for dataset in np.flatnonzero(~valid):
            what = "fixed value" if whole else "start"
            yield int(dataset), f"The {what} of {leaf.name} must {rule}, but it is {arrays[dataset].tolist()}."


def _whole_array_rule(leaf: Leaf, arrays: np.ndarray) -> tuple[np.ndarray, str]:
    def everywhere(condition: np.ndarray) -> np.ndarray:
        return np.asarray(condition.reshape(len(arrays), -1).all(1))

    if leaf.kind == "simplex":
        return everywhere(np.abs(arrays.sum(-1) - 1) < 1e-6), "sum to 1"
    if leaf.kind == "ordered":
        return everywhere(np.diff(arrays) > 0), "be increasing"
    if not leaf.is_matrix:
        return np.ones(len(arrays), bool), ""
    deviations = np.sqrt(np.maximum(arrays.diagonal(0, 1, 2), 1e-300))
    scaled = np.clip(arrays / deviations[:, :, None] / deviations[:, None, :], -2, 2)
    valid = everywhere(np.abs(scaled - scaled.mT) < 1e-6) & everywhere(np.linalg.eigvalsh(scaled) > 0)
    if leaf.kind == "correlation":
        return valid & everywhere(np.abs(deviations - 1) < 1e-6), "be positive definite with ones on its diagonal"
    return valid, "be symmetric and positive definite"
