import datetime
import enum
import json
import pickle
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose, assert_array_equal

import mlejax as ml
from mlejax.results import storage
from mlejax.results.storage import FORMAT
from mlejax.status import Ending, Verdict
from tests import common

FORMAT_1 = Path(__file__).with_name("format_1.npz")
"""Normal fits, with sandwich errors, to the groups "a": (0, 2, 4, 10), "b": (1, NaN) and "ç": (1, 2, 6)."""


class Pair(NamedTuple):
    mu: float
    rest: dict


def test_a_fit_of_a_lambda_opens_in_a_new_process(rng, tmp_path):
    params = {"z": ml.free([0.0], labels=["<b>"]), "a": (ml.positive(1.0), ml.fixed(3.0))}
    fit = ml.Model(lambda p, x: stats.norm.logpdf(x, p["z"][0], p["a"][0]), params).fit(rng.normal(size=40), restarts=3)
    fit.save(tmp_path / "fit")
    (tmp_path / "pickled").write_bytes(pickle.dumps(fit))
    script = """
import pickle, mlejax
for fit in mlejax.load("fit"), pickle.load(open("pickled", "rb")):
    print(repr((fit.params, fit.cov.tolist(), fit.optima, fit.summary())))
"""
    root = str(Path(ml.__file__).parents[1])
    command = [sys.executable, "-c", f"import sys; sys.path.insert(0, {root!r}){script}"]
    shown = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert shown == 2 * f"{(fit.params, fit.cov.tolist(), fit.optima, fit.summary())!r}\n"


def test_format_1():
    fits = ml.load(FORMAT_1)
    assert fits.labels.tolist() == ["a", "b", "ç"]
    assert fits.status.tolist() == ["CONVERGED", "INVALID", "CONVERGED"]
    assert "missing value" in fits.get("b").message
    assert fits.cov_kind == "sandwich"
    assert_allclose(fits.params["mu"], [4, np.nan, 3])
    assert_allclose(fits.stderr["mu"], [14**0.5 / 2, np.nan, 14**0.5 / 3])
    assert_allclose(fits.get("a").aic, 4 + 4 * (np.log(2 * np.pi * 14) + 1))


def test_labels_and_structures_come_back(rng, tmp_path):
    model = ml.Model(lambda p, row: stats.norm.logpdf(row["y"], p.mu, p.rest[3]), Pair(0.0, {3: ml.positive(1.0)}))
    days = np.array([datetime.date(2020, 1, 1 + i % 2) for i in range(40)], object)
    fits = model.fit_many({"y": rng.normal(size=40), "day": days, "k": np.arange(40) // 20}, by=["day", "k"], cov=None)
    fits.save(tmp_path / "fits")
    loaded = ml.load(tmp_path / "fits")
    assert loaded.to_frame().equals(fits.to_frame())
    assert_array_equal(loaded.params.rest[3], fits.params.rest[3])
    assert loaded.get((datetime.date(2020, 1, 2), 1)).loglik == fits[3].loglik


def test_the_model_can_be_given_again(rng, tmp_path):
    x, counts = rng.normal(size=40), rng.integers(3, size=40)
    fit = common.normal.fit(x, weights=counts, fixed={"sigma": 2})
    fit.save(tmp_path / "fit")
    loaded = ml.load(tmp_path / "fit")
    assert loaded.derive(lambda p: 2 * p["mu"]).stderr == pytest.approx(4 / counts.sum() ** 0.5)
    with pytest.raises(ValueError, match="attach"):
        loaded.profile("mu")
    assert_allclose(
        loaded.attach(common.normal, x, weights=counts).profile("mu").confint(), [s["mu"] for s in fit.confint()]
    )
    for model, data, weights in [
        (common.normal, x + 1, counts),
        (common.normal, x, None),
        (common.lognormal, abs(x), counts),
    ]:
        with pytest.raises(ValueError, match="result"):
            loaded.attach(model, data, weights=weights)


def test_a_damaged_file_is_refused_or_read_whole(tmp_path):
    good, path = FORMAT_1.read_bytes(), tmp_path / "damaged"
    flipped = (good[:i] + bytes([good[i] ^ 0x5A]) + good[i + 1 :] for i in range(0, len(good), 23))
    expected, refused = ml.load(FORMAT_1).to_frame(), 0
    for content in [b"", b"text", good[:-40], pickle.dumps([1]), *flipped]:
        path.write_bytes(content)
        try:
            assert ml.load(path).to_frame().equals(expected)
        except ValueError as error:
            assert "damaged" in str(error)
            refused += 1
    assert refused > len(good) / 46


def test_a_newer_format_is_refused(tmp_path):
    np.savez(tmp_path / "new.npz", header=np.frombuffer(json.dumps({"mlejax": FORMAT + 1}).encode(), np.uint8))
    with pytest.raises(ValueError, match="upgrade mlejax"):
        ml.load(tmp_path / "new.npz")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(file, **_):
        file.write(b"half")
        raise OSError("The disk is full.")

    fits, path = ml.load(FORMAT_1), tmp_path / "fits"
    path.write_text("old")
    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(OSError, match="full"):
        fits.save(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_the_saved_codes_are_the_manuals_whatever_the_enums_values(tmp_path, monkeypatch):
    with pytest.warns(ml.FitWarning):
        fits = common.normal.fit_many([np.array([1.0, 2.0, 4.0]), np.array([1.0, np.nan])], fixed={"mu": 0.0})
    fits.save(tmp_path / "fits")
    with np.load(tmp_path / "fits") as file:
        assert (file["ending"].tolist(), file["verdicts"].tolist()) == ([0, 11], [[5, 0], [5, 0]])
    assert {name: set(spelled.split()) for name, (_, spelled) in storage._CODES.items()} == {
        "ending": set(Ending.__members__),
        "verdicts": set(Verdict.__members__),
    }
    backward = enum.IntEnum("Ending", {ending.name: len(Ending) - 1 - ending for ending in Ending})
    monkeypatch.setitem(storage._CODES, "ending", (backward, storage._CODES["ending"][1]))
    assert storage.read(tmp_path / "fits")[0].estimates.ending.tolist() == [backward.MAXIMUM, backward.INVALID]
