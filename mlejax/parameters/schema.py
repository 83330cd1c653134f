"""The structure and names of a model's parameters."""

import itertools
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from mlejax.base import trees
from mlejax.base.labels import Labelled
from mlejax.base.wording import listing
from mlejax.parameters.declare import Domain, Parameter, free


@dataclass(frozen=True)
class Leaf:
    """One array in the pytree of parameters."""

    name: str
    kind: Domain
    shape: tuple[int, ...]
    labels: tuple[tuple[str, ...] | None, ...]
    columns: tuple[int | None, ...] = field(default=(), compare=False)

    @property
    def is_matrix(self) -> bool:
        return self.kind in ("positive_definite", "correlation")

    def element_names(self) -> list[str]:
        if not self.shape:
            return [self.name]
        axes = [labels or map(str, range(size)) for labels, size in zip(self.labels, self.shape, strict=True)]
        return [f"{self.name}[{','.join(index)}]" for index in itertools.product(*axes)]


@dataclass(frozen=True)
class Schema:
    """Converts between the user's pytree and flat arrays with one entry per name."""

    template: Any
    leaves: tuple[Leaf, ...]
    random: "Hidden | None" = field(default=None, compare=False)
    """Any random parameters. They are not among the leaves, and the template has None for them."""

    @property
    def whole(self) -> "Schema":
        """With any random parameters among the leaves."""
        return self.random.whole if self.random else self

    def require_random(self) -> "Hidden":
        assert self.random is not None
        return self.random

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name for leaf in self.leaves for name in leaf.element_names())

    @property
    def sizes(self) -> list[int]:
        return [math.prod(leaf.shape) for leaf in self.leaves]

    @cached_property
    def spans(self) -> tuple[slice, ...]:
        ends = [0, *itertools.accumulate(self.sizes)]
        return tuple(itertools.starmap(slice, itertools.pairwise(ends)))

    @property
    def elements(self) -> int:
        return self.spans[-1].stop

    @cached_property
    def separate(self) -> np.ndarray:
        """Whether each element has limits of its own at most, and no constraint that it shares with others."""
        return np.repeat([leaf.kind == "interval" for leaf in self.leaves], self.sizes)

    @cached_property
    def mirrored(self) -> np.ndarray:
        """For each element, its mirror image in a symmetric matrix, or else itself."""
        own = zip(self.leaves, self.split(np.arange(self.elements)), strict=True)
        return np.concatenate([(a.T if leaf.is_matrix else a).ravel() for leaf, a in own])

    def split(self, flat: Any) -> list[Any]:
        pairs = zip(self.leaves, self.spans, strict=True)
        return [flat[..., span].reshape(flat.shape[:-1] + leaf.shape)[()] for leaf, span in pairs]

    def position(self, name: str, asker: str) -> int:
        """Where an element is among the names."""
        for spelled in (name, name.replace(", ", ",")):
            if spelled in self.names:
                return self.names.index(spelled)
        raise ValueError(f"{asker} names {name!r}, which is not a parameter. The parameters are {listing(self.names)}.")

    def positions(self, names: Any, asker: str) -> np.ndarray:
        """Of the elements of one or more parameters or elements, or of all for None."""
        spans = {leaf.name: range(span.start, span.stop) for leaf, span in zip(self.leaves, self.spans, strict=True)}
        names = spans if names is None else [names] if isinstance(names, str) else names

        def of(name: str) -> Any:
            within = [span for own, span in spans.items() if own == name or own.startswith((f"{name}.", f"{name}["))]
            return [*itertools.chain(*within)] or [self.position(name, asker)]

        return np.array([i for name in names for i in of(name)], int)

    def unflatten(self, flat: np.ndarray) -> Any:
        return trees.unflatten(self.template, self.split(flat))

    def labelled(self, flat: np.ndarray, codings: Mapping[str, Any]) -> Any:
        """As `unflatten`, with arrays that are matched by label wherever they are passed back in."""
        arrays = [
            Labelled.of(array, leaf.labels, codings) if leaf.shape and (codings or any(leaf.labels)) else array
            for leaf, array in zip(self.leaves, self.split(flat), strict=True)
        ]
        return trees.unflatten(self.template, arrays)


@dataclass(frozen=True, eq=False)
class Hidden:
    """`whole` has every parameter that was declared, and `start` the flat starts of those that are random."""

    whole: Schema
    start: np.ndarray

    @cached_property
    def own(self) -> Schema:
        """The random ones alone, as a list."""
        leaves = self.parted(self.whole.leaves)[1]
        return Schema(list(range(len(leaves))), tuple(leaves))

    @property
    def others(self) -> Schema:
        leaves = self.parted(self.whole.leaves)[0]
        template = trees.unflatten(self.whole.template, self.joined(range(len(leaves)), itertools.repeat(None)))
        return Schema(template, tuple(leaves), self)

    def parted(self, by_leaf: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """What belongs to the other parameters, and what to the random ones."""
        pairs = list(zip(by_leaf, self.whole.leaves, strict=True))
        return [x for x, leaf in pairs if leaf.kind != "random"], [x for x, leaf in pairs if leaf.kind == "random"]

    def joined(self, others: Iterable[Any], random: Iterable[Any]) -> list[Any]:
        sources = iter(others), iter(random)
        return [next(sources[leaf.kind == "random"]) for leaf in self.whole.leaves]

    def flat(self, others: np.ndarray, random: np.ndarray) -> np.ndarray:
        """The elements of `whole`, for datasets on a first axis."""
        arrays = self.joined(self.others.split(others), self.own.split(random))
        return np.hstack([array.reshape(len(others), -1) for array in arrays])


def is_value(node: Any) -> bool:
    """Whether `node` is one parameter array rather than a container of them."""
    return isinstance(node, Parameter | numbers.Number | str) or hasattr(node, "__array__") or _is_numbers(node)


def _is_numbers(node: Any) -> bool:
    def is_entry(item: Any) -> bool:
        return isinstance(item, numbers.Number) or getattr(item, "shape", None) == () or _is_numbers(item)

    return isinstance(node, list) and bool(node) and all(map(is_entry, node))


def named_values(tree: Any, default: str = "theta") -> tuple[list[tuple[str, Any]], Any]:
    """The leaves of a pytree of parameters, by name. What has no key of its own gets the default name."""
    leaves, template = trees.flatten(tree, is_value)
    return [(f"{default}{path}" if path[:1] in ("", "[") else path, value) for path, value in leaves], template


def read_declaration(params: Any) -> tuple[Schema, np.ndarray]:
    """The schema of `params`, and an array whose rows are the flat starts, lower limits and upper limits."""
    named, template = named_values(params)
    declared = [_as_parameter(name, value) for name, value in named]
    if not sum(parameter.value.size for parameter in declared if parameter.kind != "random"):
        raise ValueError("The model has no parameters. Give starting values, such as {'rate': ml.positive(1.0)}.")
    leaves = tuple(_leaf(name, parameter) for (name, _), parameter in zip(named, declared, strict=True))
    if len({leaf.name for leaf in leaves}) < len(leaves):
        raise ValueError(f"Two parameters have the same name, among {[leaf.name for leaf in leaves]}.")
    columns = [np.reshape([p.value, p.lo, p.hi], (3, -1)) for p in declared]
    if not (starts := [p.value.ravel() for p in declared if p.kind == "random"]):
        return Schema(template, leaves), np.hstack(columns)
    hidden = Hidden(Schema(template, leaves), np.concatenate(starts))
    if not (hidden.start.size and np.isfinite(hidden.start).all()):
        raise ValueError("ml.random needs at least one element, and finite starts.")
    return hidden.others, np.hstack(hidden.parted(columns)[0])


def _as_parameter(name: str, value: Any) -> Parameter:
    if isinstance(value, Parameter):
        return value
    if isinstance(value, str) or not is_value(value):
        raise ValueError(f"The start of {name} must be a number or an array of numbers, not {value!r}.")
    return free(value)


def _leaf(name: str, parameter: Parameter) -> Leaf:
    kind, shape = parameter.kind, parameter.value.shape
    if kind == "simplex" and not shape:
        raise ValueError(f"{name} is a simplex, so its start must be a vector, or a matrix with one in each row.")
    if kind == "ordered" and len(shape) != 1:
        raise ValueError(f"{name} is ordered, so its start must be a vector, but it has shape {shape}.")
    if kind in ("positive_definite", "correlation") and not (len(shape) == 2 and shape[0] == shape[1]):
        raise ValueError(f"The start of {name} must be a square matrix, but it has shape {shape}.")
    return Leaf(name, kind, shape, _axis_labels(name, shape, parameter.labels), parameter.columns)


def _axis_labels(name: str, shape: tuple[int, ...], labels: Sequence[Any] | None) -> tuple[Any, ...]:
    """One list of labels serves every axis of its length. Or each axis has its own list, or None."""
    if labels is None:
        return (None,) * len(shape)
    per_axis = len(shape) > 1 and all(axis is None or np.ndim(axis) == 1 for axis in labels)
    axes = labels if per_axis else [labels if size == len(labels) else None for size in shape]
    texts = tuple(None if axis is None else tuple(map(str, axis)) for axis in axes)
    fits = len(texts) == len(shape) and all(
        axis is None or len(axis) == len(set(axis)) == size for axis, size in zip(texts, shape, strict=True)
    )
    if not (fits and any(texts)):
        raise ValueError(f"{name} has shape {shape}, so it needs one distinct label per element, not {list(labels)}.")
    return texts
