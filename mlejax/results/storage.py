"""Results on disk: a NumPy .npz archive of plain arrays, with a JSON header. docs/saving.md describes the format."""

import collections
import datetime
import decimal
import functools
import json
import os
import sys
import uuid
import zipfile
import zlib
import zoneinfo
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mlejax.base.estimates import Estimates, Optima, Recipe
from mlejax.data.coding import Coding
from mlejax.fitting.record import Record
from mlejax.parameters.schema import Hidden, Leaf, Schema
from mlejax.status import Ending, Verdict

FORMAT = 2
_BY_DATASET = ("limits", "nobs", "rows")
_ESTIMATES = "values cov unknown loglik penalty nparams steps finishing passed_over searched ending verdicts ridge"
_SAVED = (*_ESTIMATES.split(), "starts", "rounding", "separated")
_OF_RANDOM = ("modes", "mode_errors")
_ENDINGS = "MAXIMUM SCORE_ONLY BOUNDARY FINITE_SUPREMUM FLAT UNBOUNDED SPIKE OUT_OF_STEPS STALLED ABANDONED ROUNDING"
_VERDICTS = "INTERIOR AT_BOUND DIVERGING UNIDENTIFIED KINK FIXED NEAR_BOUND"
_CODES: dict[str, Any] = {"ending": (Ending, f"{_ENDINGS} INVALID UNMET WALL"), "verdicts": (Verdict, _VERDICTS)}
"""A file's code for each is its place here, from 0, whatever the enum's own values. New ones go at the end."""
_FROM_TEXT: dict[str, Any] = {
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "Decimal": decimal.Decimal,
    "UUID": uuid.UUID,
}
_zones = functools.cache(zoneinfo.available_timezones)
_DAMAGED = zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, LookupError, TypeError, ValueError
Keys = dict[str, np.ndarray] | None


def write(path: str | os.PathLike[str], record: Record, many: bool, keys: Keys, responses: np.ndarray) -> None:
    arrays = {name: getattr(record, name) for name in _BY_DATASET} | {"responses": responses}
    arrays |= {name: array for name in (*_SAVED, *_OF_RANDOM) if (array := getattr(record.estimates, name)) is not None}
    arrays |= {f"optima.{name}": array for name, array in record.optima._asdict().items()}
    arrays = _recoded(arrays, to_file=True)
    columns = list((keys or {}).values())
    arrays |= {f"key.{i}": column for i, column in enumerate(columns) if not column.dtype.hasobject}
    schema = record.schema.whole
    header = {
        "mlejax": FORMAT,
        "many": many,
        "template": _encoded(schema.template),
        "leaves": [[leaf.name, leaf.kind, leaf.shape, leaf.labels] for leaf in schema.leaves],
        "recipe": record.recipe._asdict(),
        "faults": list(record.faults.items()),
        "notes": list(record.notes.items()),
        "keys": list(keys or ()),
        "labels": {i: _encoded(column.tolist()) for i, column in enumerate(columns) if column.dtype.hasobject},
        "strings": [i for i, column in enumerate(columns) if column.dtype.kind == "T"],
        "codings": [[key, _encoded(tuple(coding))] for key, coding in record.codings.items()],
    }
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)

    target = Path(path).resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(temporary, "xb") as file:
            if target.exists():
                temporary.chmod(target.stat().st_mode)
            np.savez(file, allow_pickle=False, **arrays)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> tuple[Record, bool, Keys, np.ndarray | None]:
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                header = json.loads(archive["header"].tobytes())
                if header["mlejax"] <= FORMAT:
                    return _decoded_result(header, _recoded(dict(archive), to_file=False))
        except _DAMAGED as error:
            if "allow_pickle" in str(error):
                raise ValueError(
                    f"{os.fspath(path)} holds a pickle, which could run code, so it is not opened. mlejax 0.1.0 wrote "
                    "one for labels of NumPy's StringDType. Fit and save again."
                ) from None
            raise ValueError(f"{os.fspath(path)} is damaged, or is not a result saved by mlejax ({error}).") from None
    raise ValueError(
        f"{os.fspath(path)} has format {header['mlejax']}, and this version of mlejax reads up to {FORMAT}. A newer "
        "one saved it: upgrade mlejax."
    )


def _decoded_result(header: dict[str, Any], arrays: dict[str, Any]) -> tuple[Record, bool, Keys, np.ndarray | None]:
    leaves = tuple(
        Leaf(name, kind, tuple(shape), tuple(axis and tuple(axis) for axis in labels))
        for name, kind, shape, labels in header["leaves"]
    )
    schema, recipe = Schema(_decoded(header["template"]), leaves), Recipe(**header["recipe"])
    arrays = arrays if recipe.cov else arrays | {"cov": None}
    if header["mlejax"] == 1:
        count = len(arrays["ending"])
        arrays |= {"starts": np.zeros(count, np.int32), "rounding": np.zeros(count), "separated": np.zeros(count, bool)}
    estimates = Estimates(**{name: arrays[name] for name in _SAVED})
    if any(leaf.kind == "random" for leaf in leaves):
        estimates = estimates._replace(**{name: arrays[name] for name in _OF_RANDOM})
        schema = Hidden(schema, np.zeros(estimates.modes.shape[1])).others
    optima = Optima(*(arrays[f"optima.{name}"] for name in Optima._fields))
    by_dataset = [arrays[name] for name in _BY_DATASET]
    texts = dict(header["faults"]), dict(header["notes"])
    codings = {key: Coding(*_decoded(coding)) for key, coding in header.get("codings", ())}
    record = Record._make([schema, recipe, estimates, *by_dataset, optima, *texts, codings])

    def key(i: int) -> np.ndarray:
        if (labels := header["labels"].get(str(i))) is None:
            return arrays[f"key.{i}"]
        return np.fromiter(_decoded(labels), object).astype("T" if i in header.get("strings", ()) else object)

    keys = {name: key(i) for i, name in enumerate(header["keys"])}
    columns = jax.tree.leaves((estimates, by_dataset, [*keys.values()], arrays.get("responses")))
    count = len(record.nobs)
    if set(map(len, columns)) != {count} or estimates.values.shape != (count, schema.elements):
        raise ValueError("its arrays do not fit together")
    return record, bool(header["many"]), keys or None, arrays.get("responses")


def _recoded(arrays: dict[str, Any], to_file: bool) -> dict[str, Any]:
    for name in ("ending", "optima.ending", "verdicts"):
        kind, spelled = _CODES[name.removeprefix("optima.")]
        values = np.array([kind[each] for each in spelled.split()], np.int8)
        # A code that is out of range is a LookupError, and a negative one must not count from the end.
        table = np.argsort(values).astype(np.int8) if to_file else values
        arrays[name] = table[np.where(arrays[name] < 0, len(values), arrays[name])]
    return arrays


def _encoded(thing: Any) -> Any:
    """JSON for a template or for labels. A class of the user's becomes a named tuple, since no code is saved."""
    thing = thing.item() if isinstance(thing, np.generic) else thing
    if thing is None or isinstance(thing, str | int | float):
        return thing
    if isinstance(thing, list):
        return list(map(_encoded, thing))
    if isinstance(thing, dict):
        return {"dict": [[_encoded(key), _encoded(value)] for key, value in thing.items()]}
    if type(thing) is tuple:
        return {"tuple": list(map(_encoded, thing))}
    if isinstance(thing, np.ndarray):
        return {"array": _encoded(thing.tolist())}
    if (pandas := sys.modules.get("pandas")) and isinstance(thing, pandas.Interval):
        return {"Interval": _encoded([thing.left, thing.right, thing.closed])}
    if pandas and isinstance(thing, pandas.Period):
        return {"Period": [thing.ordinal, thing.freqstr]}
    if isinstance(thing, bytes):
        return {"bytes": thing.hex()}
    if isinstance(thing, datetime.datetime) and str(thing.tzinfo) in _zones():
        return {"zoned": [thing.isoformat(), str(thing.tzinfo)]}
    for kind in type(thing).__mro__:
        if kind.__name__ in _FROM_TEXT:
            return {kind.__name__: str(thing)}
    children = jax.tree.flatten_with_path(thing, is_leaf=lambda child: child is not thing)[0]
    if children and not children[0][0]:
        raise ValueError(f"A label or key of type {type(thing).__name__} cannot be saved. Convert it to text.")
    fields = [[jax.tree_util.keystr(keys).lstrip("."), _encoded(child)] for keys, child in children]
    return {"fields": fields}


def _decoded(thing: Any) -> Any:
    if isinstance(thing, list):
        return list(map(_decoded, thing))
    if not isinstance(thing, dict):
        return thing
    ((kind, content),) = thing.items()
    if kind in ("dict", "tuple"):
        return (dict if kind == "dict" else tuple)(_decoded(content))
    if kind == "array":
        return np.array(_decoded(content))
    if kind in ("Interval", "Period"):
        return _from_pandas(kind, _decoded(content))
    if kind == "zoned":
        return datetime.datetime.fromisoformat(content[0]).astimezone(zoneinfo.ZoneInfo(content[1]))
    if kind == "fields":
        names, values = zip(*_decoded(content), strict=True) if content else ((), ())
        return collections.namedtuple("Parameters", names, rename=True)(*values)
    return bytes.fromhex(content) if kind == "bytes" else _FROM_TEXT[kind](content)


def _from_pandas(kind: str, parts: list[Any]) -> Any:
    import pandas as pd

    if kind == "Period":
        return pd.Period(ordinal=parts[0], freq=parts[1])
    return pd.Interval(*(pd.Timestamp(each) if isinstance(each, datetime.datetime) else each for each in parts))
