"""Restarts and verdicts with their records on the device, under the plan for an accelerator."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import mlejax as ml
from mlejax.base import selections
from mlejax.base.arrays import highest_in_group
from mlejax.engine import plan

two_rates = ml.Model(
    lambda p, row: jax.scipy.stats.poisson.logpmf(row["count"], p["rate"] * jnp.exp(p["effect"] * row["treated"])),
    {"rate": ml.positive(1.0), "effect": 0.5},
)


@pytest.fixture(scope="module")
def trial():
    """The counts of two groups, their fits, and the rows of each list that went to the host."""
    counts, taken = np.random.default_rng(0).poisson(0.4, (250, 2, 3)), []
    to_host = selections.ToHost.take

    def take(selection, record):
        taken.append(selection.count)
        return to_host(selection, record)

    with pytest.MonkeyPatch.context() as patch, pytest.warns(ml.FitWarning):
        patch.setattr(plan, "is_accelerator", lambda: True)
        for name, value in {"_ACCELERATOR_FACTOR": 2, "_NARROWEST": 8, "_WORTH_RESIDING": 1}.items():
            patch.setattr(plan, name, value)
        patch.setattr(selections.ToHost, "take", take)
        fits = two_rates.fit_many({"count": counts.reshape(-1, 6)}, shared={"treated": np.repeat([0.0, 1.0], 3)})
    return counts, fits, taken


def test_each_common_verdict(trial):
    counts, fits, _ = trial
    in_controls, in_treated = counts.any(2).T
    expected = {
        ("CONVERGED", "interior", "interior"): in_controls & in_treated,
        ("DIVERGED", "interior", "diverging"): in_controls & ~in_treated,
        ("DIVERGED", "at_bound", "diverging"): ~in_controls & in_treated,
        ("UNIDENTIFIED", "at_bound", "unidentified"): ~in_controls & ~in_treated,
    }
    found = np.column_stack([list(map(str, fits.status)), fits.verdicts["rate"], fits.verdicts["effect"]])
    for verdicts, datasets in expected.items():
        assert datasets.sum() > 8
        assert set(map(tuple, found[datasets])) == {verdicts}


def test_values_and_errors_are_those_of_the_two_means(trial):
    counts, fits, _ = trial
    means, totals, regular = counts.mean(2), counts.sum(2), counts.any(2).all(1)
    assert_allclose(fits.loglik, stats.poisson.logpmf(counts, means[..., None]).sum((1, 2)), atol=1e-5)
    assert_allclose(fits.params["rate"], means[:, 0], atol=1e-4)
    assert_allclose(fits.stderr["effect"][regular], np.sqrt((1 / totals[regular]).sum(1)), rtol=1e-3)


def test_the_host_sees_only_short_lists(trial):
    _, fits, taken = trial
    assert (~fits.converged).sum() > 100
    assert max(taken, default=0) <= 8


def test_the_highest_of_each_group():
    values, group = np.array([1.0, 3.0, -np.inf, 2.0, 0.0]), np.array([0, 0, 1, 2, 2])
    for put in (np.asarray, jnp.asarray):
        assert highest_in_group(put(values), put(group)).tolist() == [3, 3, -np.inf, 2, 2]
