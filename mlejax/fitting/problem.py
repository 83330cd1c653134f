"""Bring a model and its data together: trace the density, check the data against it, and find the starts."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from mlejax.base import limits
from mlejax.base.options import Options, read_options
from mlejax.base.penalties import constraints_in, penalties_in
from mlejax.checks.indices import index_faults
from mlejax.compiler.tracing import Formula, Traced, trace_density
from mlejax.compiler.whole_data import refuse_closed_over_rows, refuse_whole_data_formula
from mlejax.data.cleaning import clean, show_gaps, without_unlabelled
from mlejax.data.coding import Coding, Design
from mlejax.data.datasets import Datasets
from mlejax.data.designs import Designed, with_designs
from mlejax.data.reading import Collection, Extras, read_many, read_one
from mlejax.engine.attempts import Strategy
from mlejax.engine.chunk import Job
from mlejax.engine.plan import choose_objective, make_plan
from mlejax.engine.threads import Threads
from mlejax.fitting.coefficients import with_coefficients
from mlejax.fitting.restrictions import Restrictions, spreads_for
from mlejax.kinds.classes import Latent, trace_classes
from mlejax.kinds.effects import Mixed, Packed, packed, trace_conditional, with_groups
from mlejax.objective.approximations import approximate_information, trace_fisher
from mlejax.objective.likelihood import Objective
from mlejax.parameters.layout import Layout
from mlejax.parameters.schema import Schema
from mlejax.parameters.starts import Batch, Starts, resolve_starts

_DATA_OPTIONS = ("weights", "sampling_weights", "shared", "constants")


class Definition(NamedTuple):
    """What a `Model` is made of."""

    formula: Formula
    params: Any
    nobs: Any = None
    starts: Callable[[Any], Any] | None = None
    prepare: Callable[[Any], Any] | None = None
    latent: Latent | None = None
    mixed: Mixed | None = None
    """With this, the formula's density is that of a row given an effect of the declared value."""
    designs: Mapping[str, Design] = {}
    response: str | None = None
    """The name of the column whose density this is, where that is known. It is "" for the only column."""
    check: Callable[[Datasets], None] | None = None
    """Refuses data that the density would misread, before any rows are dropped."""

    @property
    def quadrature(self) -> tuple[int, int]:
        """The size of the random effect, and the points along each of its elements."""
        return (0, 0) if self.mixed is None else (self.mixed.effect.size, self.mixed.points)


class Part(NamedTuple):
    """Datasets that share one trace. `members` are their positions among all the datasets."""

    members: np.ndarray
    datasets: Datasets
    traced: Traced
    nobs: np.ndarray
    classes: Traced | None = None
    packed: Packed | None = None
    typical: np.ndarray | None = None
    """Lengths to plan for in place of the datasets' own."""
    fisher: Any = None

    @property
    def summed(self) -> tuple[Datasets, Traced]:
        """What the log-likelihood is a sum over: the rows, or the packs of a mixed model's groups."""
        return (
            (self.datasets, self.traced) if self.packed is None else (self.packed.packing.datasets, self.packed.traced)
        )

    @property
    def weight_scale(self) -> Any:
        return 1.0 if self.datasets.weight_scale is None else self.datasets.weight_scale


class Problem(NamedTuple):
    """`faults` says why a dataset cannot be fitted. `collection` is the data as they were read."""

    definition: Definition
    parts: list[Part]
    starts: Starts
    faults: dict[int, str]
    restrictions: Restrictions
    collection: Collection | None = None
    codings: Mapping[str, Coding] = {}
    declared: Definition | None = None
    """The definition before it met these data."""

    @property
    def index(self) -> Any:
        return None if self.collection is None else self.collection.index

    @property
    def sampled(self) -> bool:
        return self.parts[0].datasets.weight_scale is not None

    def job(self, part: Part, threads: Threads, runs: int = 1, hessian: bool = True, rewrite: bool = False) -> Job:
        """`runs` is about how many each dataset will have."""
        datasets, (density, reads, captured, _) = part.summed
        lengths = datasets.lengths if part.typical is None else part.typical
        objective = choose_objective(Objective.plain(density, self.starts.layout), lengths, runs, rewrite)
        plan = make_plan(objective, lengths, runs, hessian)
        plan = plan._replace(resident=0) if datasets.is_on_disk(reads) else plan
        spec = self.starts.spec if len(self.parts) == 1 else self.starts.spec[part.members]
        observations = np.nan_to_num(part.nobs, nan=1.0).astype(np.float64)
        return Job(objective, datasets, reads, jax.device_put(captured), spec, observations, plan, threads, {}, {})

    def solving_job(self, part: Part, threads: Threads, runs: int, strategy: Strategy) -> Job:
        job = self.job(part, threads, runs, strategy.hessian, strategy.rewrite)
        if strategy.curvature is None:
            return job
        if part.packed is not None and strategy.curvature != "bhhh":
            raise ValueError(f'A mixed model cannot be fitted with method="{strategy.curvature}".')
        (datasets, traced), formula = part.summed, self.definition.formula
        args = formula, traced, self.starts.layout, datasets, part.classes, part.fisher
        objective, captured = approximate_information(strategy.curvature, *args)
        return job._replace(approximate=(objective, jax.device_put(captured)))

    def on_natural_scale(self) -> "Problem":
        """The problem whose coordinates are the elements themselves."""
        layout = Layout.natural(self.starts.layout.schema)
        return self._replace(starts=self.starts._replace(layout=layout))


def read_problem(
    definition: Definition, data: Any, arguments: Mapping[str, Any], many: bool, codings: Mapping[str, Coding] = {}
) -> tuple[Problem, Options]:
    """`data` may already have been read. A formula that has one of the `codings` learns nothing from them."""
    rest, joint = dict(arguments), definition.formula.joint
    by = rest.pop("by", None) if many else None
    counts, sampling, shared, constants = (rest.pop(name, None) for name in _DATA_OPTIONS)
    if counts is not None and sampling is not None:
        raise ValueError("Give weights= or sampling_weights=, not both. To have both, repeat the rows.")
    extras = Extras(sampling if counts is None else counts, shared, constants, sampling is not None)
    if joint and extras.weights is not None:
        raise ValueError("Model.joint does not take weights=, since its terms need not be independent rows.")
    if definition.latent is not None and rest.get("restarts") is None:
        rest["restarts"] = definition.latent.restarts
    options = read_options(rest, data.sampled if isinstance(data, Collection) else extras.sampled)
    if not isinstance(data, Collection):
        if convert := definition.prepare:
            data = list(map(convert, data)) if many and isinstance(data, list) else convert(data)
        data = read_many(data, by, extras, joint) if many else read_one(data, extras, joint)
    limits.check_restarts(data.size, options.restarts or 1)
    if definition.check is not None:
        for _, datasets in data.parts:
            definition.check(datasets)
    designed = _designed(definition, data, options, codings) if definition.designs else None
    return _prepare(definition, data, designed, options, many), options


def _designed(
    definition: Definition, collection: Collection, options: Options, known: Mapping[str, Coding]
) -> Designed:
    """Which rows count depends on the columns that the density reads, so where rows are dropped it is traced first."""
    ((_, datasets),) = collection.parts
    counted, _ = clean(datasets, (), options.missing, False, collection.sampled)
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
    formula, codings = declared.formula, designed.codings if designed else {}
    given = [(members, designed.datasets if designed else datasets) for members, datasets in collection.parts]
    definition = declared._replace(params=with_coefficients(declared.params, given[0][1], codings))
    if formula.joint and options.missing == "drop":
        raise ValueError('The data of Model.joint are never cut, so missing="drop" does not apply. Use "keep".')
    raw = [(members, show_gaps(d) if options.missing == "keep" else d) for members, d in given]
    depends_on_data = callable(definition.params) or callable(options.start) or definition.starts is not None

    def find_starts(
        parts: list[tuple[np.ndarray, Datasets]], faults: dict[int, str], start: Any, sample: bool
    ) -> Starts:
        usable = np.setdiff1d(np.arange(collection.size), list(faults)) if depends_on_data else np.arange(1)
        usable = usable if usable.size else np.arange(collection.size)
        batch = Batch(collection.size, _reader(parts), collection.align, many, usable, sample)
        if definition.starts is None:
            return resolve_starts(definition.params, start, options.fixed, batch)
        guesses = () if sample else _guesses(definition.starts, parts, usable)
        return resolve_starts(definition.params, start, options.fixed, batch._replace(guesses=guesses))

    # Which rows count depends on the columns that the density reads, and tracing it needs the parameters' shapes.
    starts = find_starts(raw, _empty(raw, formula), None if depends_on_data else options.start, depends_on_data)
    parts: list[Part] = []
    faults: dict[int, str] = {}
    for members, datasets in raw:
        traced = trace_density(formula, starts.layout.schema, datasets)
        if designed:
            designed.require_offsets(traced.reads)
        if not formula.joint:
            sizes = {*np.unique(datasets.lengths).tolist(), int(datasets.offsets[-1])} if traced.captured else ()
            refuse_closed_over_rows(formula, starts.layout.schema, traced, datasets, sizes)
        reads = designed.with_variables(traced.reads) if designed else traced.reads
        datasets, own = clean(datasets, reads, options.missing, formula.joint, collection.sampled)
        if definition.mixed is not None:
            datasets, ungrouped = without_unlabelled(with_groups(datasets, definition.mixed), options.missing)
            own = ungrouped | own
        parts.append(new_part(definition, starts.layout.schema, members, datasets, traced, options.rewrite))
        faults |= {int(members[dataset]): fault for dataset, fault in own.items()}
    cleaned = [(part.members, part.datasets) for part in parts]
    faults = _empty(cleaned, formula) | faults
    if faults and not many:
        raise ValueError(faults[0])
    if depends_on_data:
        schema, starts = starts.layout.schema, find_starts(cleaned, faults, options.start, False)
        if starts.layout.schema.leaves != schema.leaves:
            raise ValueError("The parameters' shapes depend on rows that are dropped. Drop those rows before fitting.")
    faults = starts.faults | faults

    for members, datasets, traced, *_ in parts:
        usable = np.flatnonzero(~np.isin(members, list(faults))) if faults else np.arange(len(members))
        if usable.size:
            first = members[usable[:1]]
            params = starts.layout.schema.split(starts.layout.constrain(starts.point[first], starts.spec[first])[0])
            if not formula.joint:
                refuse_whole_data_formula(formula, starts.layout.schema, traced, datasets, usable, params)
            faults |= {int(members[d]): fault for d, fault in index_faults(traced, datasets, usable, params).items()}
    if faults and not many:
        raise ValueError(faults[0])
    penalties, schema = penalties_in(options.penalty), starts.layout.schema
    spreads = spreads_for(penalties, schema, parts[0].datasets)
    restrictions = Restrictions.of([penalties], constraints_in(options.constraints), schema, spreads)
    options.check_method(restrictions)
    if collection.sampled and restrictions.penalty:
        raise ValueError(
            "A penalty is weighed against the log-likelihood, which sampling_weights= leave without a scale."
        )
    return Problem(definition, parts, starts, faults, restrictions, collection, codings, declared)


def _guesses(
    starts: Callable[[Any], Any], parts: list[tuple[np.ndarray, Datasets]], usable: np.ndarray
) -> Iterator[Any]:
    for members, datasets in parts:
        for some, stacked in datasets.stacks(np.flatnonzero(np.isin(members, usable))):
            yield members[some], starts(stacked)


def new_part(
    definition: Definition,
    schema: Schema,
    members: np.ndarray,
    datasets: Datasets,
    traced: Traced,
    rewrite: bool,
    like: Part | None = None,
) -> Part:
    """What else was traced for a part that is `like` this one is used again."""
    latent, mixed = definition.latent, definition.mixed
    like = like if like and like.traced is traced else None
    part = Part(members, datasets, traced, _observations(definition, datasets, traced))
    if definition.formula.fisher is not None:
        part = part._replace(fisher=like.fisher if like else trace_fisher(definition.formula, schema, datasets))
    if latent is not None:
        return part._replace(classes=like.classes if like else trace_classes(latent, schema, datasets))
    if mixed is not None:
        conditional = like.packed.conditional if like and like.packed else trace_conditional(mixed, schema, datasets)
        return part._replace(packed=packed(conditional, datasets, mixed.points, rewrite))
    return part


def _reader(parts: list[tuple[np.ndarray, Datasets]]) -> Any:
    """A function from a position to that dataset."""
    if len(parts) == 1:
        return parts[0][1].dataset
    homes = {member: (datasets, i) for members, datasets in parts for i, member in enumerate(members.tolist())}
    return lambda position: homes[position][0].dataset(homes[position][1])


def _empty(parts: list[tuple[np.ndarray, Datasets]], formula: Formula) -> dict[int, str]:
    faults: dict[int, str] = {}
    for members, datasets in parts:
        if formula.joint:
            sizes = [math.prod(source.shape) for source in datasets.sources if source.shape]
            empty = np.full(len(members), bool(sizes) and not any(sizes))
        else:
            empty = (datasets.lengths == 0) & (formula.extra is None)
        faults |= dict.fromkeys(
            members[empty].tolist(), "There are no rows to fit: the data are empty, or all dropped."
        )
    return faults


def _observations(definition: Definition, datasets: Datasets, traced: Traced) -> np.ndarray:
    if not definition.formula.joint:
        return datasets.observations()
    if callable(definition.nobs):
        return np.array([definition.nobs(datasets.dataset(i)) for i in range(datasets.count)])
    lengths = {datasets.sources[i].shape[0] for i in traced.reads if datasets.sources[i].shape}
    known = [definition.nobs, traced.terms, lengths.pop() if len(lengths) == 1 else np.nan]
    return np.full(datasets.count, next(nobs for nobs in known if nobs is not None))
