"""Read the data for a model, trace its density, check the one against the other, and find the starts."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mlejax.base import limits
from mlejax.base.options import Options
from mlejax.base.penalties import penalties_in
from mlejax.checks.indices import index_faults
from mlejax.data.arrangements import Parts
from mlejax.data.cleaning import NO_ROWS, Faults, clean, show_gaps
from mlejax.data.coding import Coding, Codings
from mlejax.data.designs import Designed, with_designs
from mlejax.data.reading import Collection, Extras, read_many, read_one
from mlejax.fitting.coefficients import with_coefficients
from mlejax.fitting.problem import Definition, Problem
from mlejax.fitting.restrictions import Restrictions, spreads_for
from mlejax.kinds.protocol import Kind
from mlejax.parameters.starts import Batch, Starts, resolve_starts


def read_problem(
    definition: Definition, data: Any, arguments: Mapping[str, Any], many: bool, codings: Mapping[str, Coding] = {}
) -> tuple[Problem, Options]:
    """`data` may already have been read. A formula that has one of the `codings` learns nothing from them."""
    rest, kind = dict(arguments), definition.kind
    about = {name: rest.pop(name, None) for name in ("by", "weights", "sampling_weights", "shared", "constants")}
    given = [name for name, value in about.items() if value is not None]
    if given and isinstance(data, Collection):
        raise TypeError(f"{given[0]}= describes data=, which was not given.")
    if "by" in given and not many:
        raise TypeError("by= is for a batch, and this is one dataset.")
    if "weights" in given and "sampling_weights" in given:
        raise ValueError("Give weights= or sampling_weights=, not both. To have both, repeat the rows.")
    sampled = data.sampled if isinstance(data, Collection) else "sampling_weights" in given
    if rest.get("restarts") is None:
        rest["restarts"] = kind.restarts
    if rest.get("cov", "auto") == "auto":
        rest["cov"] = "sandwich" if sampled else "observed"
    options = Options(**rest)
    if "weights" in given or sampled:
        kind.require("sampling_weights" if sampled else "weights")
    if options.missing == "drop":
        kind.require("dropping")
    if not isinstance(data, Collection):
        weights = about["sampling_weights" if sampled else "weights"]
        extras = Extras(weights, about["shared"], about["constants"], sampled)
        data = list(map(definition.table, data)) if many and isinstance(data, list) else definition.table(data)
        read = partial(read_many, by=about["by"]) if many else read_one
        data = read(data, extras=extras, arrangement=kind.arrangement)
    limits.check_restarts(data.size, options.restarts or 1)
    # A censored density refuses codes that it would misread, before any rows are dropped.
    if check_rows := getattr(kind.logpdf, "check_rows", None):
        for _, datasets in data.parts:
            check_rows(datasets)
    designed = _designed(definition, data, options, codings) if definition.designs else None
    return _prepare(definition, data, designed, options, many), options


def _designed(definition: Definition, collection: Collection, options: Options, known: Codings) -> Designed:
    """Which rows count depends on the columns that the density reads, so where rows are dropped it is traced first."""
    ((_, datasets),) = collection.parts
    counted, _ = clean(datasets, (), options.missing, collection.sampled)
    if options.missing == "drop":
        rough = with_designs(datasets, counted, definition.designs, known, blank=True)
        bare = Options(missing="drop", rewrite=options.rewrite)
        kept = _prepare(definition, collection, rough, bare, many=True).parts[0].datasets
        # A term that looks at its neighbours must not close the gaps between them.
        if all(coding.by_row for coding in rough.codings.values()):
            counted = replace(counted, order=kept.order, offsets=kept.offsets)
    return with_designs(datasets, counted, definition.designs, known)


def _prepare(
    declared: Definition, collection: Collection, designed: Designed | None, options: Options, many: bool
) -> Problem:
    kind, codings = declared.kind, designed.codings if designed else {}
    raw = [(members, designed.datasets if designed else datasets) for members, datasets in collection.parts]
    definition = declared._replace(params=with_coefficients(declared.params, raw[0][1], codings))
    raw = [(members, show_gaps(datasets) if options.missing == "keep" else datasets) for members, datasets in raw]
    depends_on_data = callable(definition.params) or callable(options.start) or definition.starts is not None

    def find_starts(parts: Parts, faults: Faults, start: Any, only_shapes: bool) -> Starts:
        usable = np.delete(np.arange(collection.size), list(faults)) if depends_on_data else np.arange(1)
        usable = usable if usable.size else np.arange(collection.size)
        guesses = definition.starts and _guesses(definition.starts, parts, usable)
        batch = Batch(collection.size, _reader(parts), collection.align, many, usable, only_shapes, guesses)
        return resolve_starts(definition.params, start, options.fixed, batch)

    # Which rows count depends on the columns that the density reads, and tracing it needs the parameters' shapes.
    starts = find_starts(raw, _empty(raw, kind), None if depends_on_data else options.start, depends_on_data)
    schema, parts, faults = starts.layout.schema, [], Faults()
    if schema.random:
        definition = definition._replace(kind=(kind := kind.with_random_parameters()))
        if collection.sampled:
            kind.require("sampling_weights")
    for members, datasets in raw:
        traced = kind.trace(schema, datasets)
        if definition.response and definition.response not in (source.column.name for source in datasets.sources):
            raise ValueError(f"response= names the column {definition.response!r}, which the data do not have.")
        reads = designed.with_variables(traced.reads) if designed else traced.reads
        datasets, own = kind.usable(datasets, reads, options.missing, collection.sampled)
        faults = _raised_for_one(faults | {int(members[dataset]): fault for dataset, fault in own.items()}, many)
        parts.append(definition.part(schema, members, datasets, traced, options.rewrite))
    cleaned = [(part.members, part.datasets) for part in parts]
    faults = _raised_for_one(_empty(cleaned, kind) | faults, many)
    if depends_on_data:
        starts = find_starts(cleaned, faults, options.start, False)
        if starts.layout.schema.whole.leaves != schema.whole.leaves:
            raise ValueError("The parameters' shapes depend on rows that are dropped. Drop those rows before fitting.")
    schema, faults = starts.layout.schema, starts.faults | faults
    for part, (members, datasets) in zip(parts, raw, strict=True):
        if (usable := np.flatnonzero(~np.isin(members, list(faults)))).size:
            first = members[usable[:1]]
            params = schema.split(starts.layout.constrain(starts.point[first], starts.spec[first])[0])
            kind.check(part, datasets, schema, usable, params)
            own = index_faults(part.traced, part.datasets, usable, params)
            faults |= {int(members[dataset]): fault for dataset, fault in own.items()}
    _raised_for_one(faults, many)
    penalties = penalties_in(options.penalty)
    restrictions = Restrictions.of([penalties], options, schema, spreads_for(penalties, schema, parts[0].datasets))
    if collection.sampled and restrictions.penalty:
        raise ValueError(
            "A penalty is weighed against the log-likelihood, which sampling_weights= leave without a scale."
        )
    return Problem(definition, parts, starts, faults, restrictions, collection, codings, declared)


def _raised_for_one(faults: Faults, many: bool) -> Faults:
    if faults and not many:
        raise ValueError(faults[0])
    return faults


def _empty(parts: Parts, kind: Kind) -> Faults:
    empty = np.concatenate([members[kind.is_empty(datasets)] for members, datasets in parts])
    return dict.fromkeys(empty.tolist(), NO_ROWS)


def _guesses(starts: Callable[[Any], Any], parts: Parts, usable: np.ndarray) -> Iterator[Any]:
    for members, datasets in parts:
        for some, stacked in datasets.stacks(np.flatnonzero(np.isin(members, usable))):
            yield members[some], starts(stacked)


def _reader(parts: Parts) -> Any:
    """A function from a position to that dataset."""
    if len(parts) == 1:
        return parts[0][1].dataset
    homes = {member: (datasets, i) for members, datasets in parts for i, member in enumerate(members.tolist())}
    return lambda position: homes[position][0].dataset(homes[position][1])
