"""The rules that turn evidence into verdicts, and the evidence of one point, apart from any solver."""

import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mlejax.parameters.transforms import ON_BOUND
from mlejax.solvers.information import Dense
from mlejax.status import STATUS_OF, Ending, Status, Verdict
from mlejax.verdicts import evidence, rules
from mlejax.verdicts.rules import Course, Evidence, Side

MARKS = ("on_limit", "on_edge", "near_limit", "to_infinity", "flat", "at_kink", "explodes")
TABLE = {
    "at_kink": (Status.CONVERGED, Verdict.KINK),
    "on_limit": (Status.BOUNDARY, Verdict.AT_BOUND),
    "on_edge": (Status.BOUNDARY, Verdict.AT_BOUND),
    "near_limit": (Status.BOUNDARY, Verdict.NEAR_BOUND),
    "flat": (Status.UNIDENTIFIED, Verdict.UNIDENTIFIED),
    "to_infinity": (Status.DIVERGED, Verdict.DIVERGING),
    "explodes": (Status.DIVERGED, Verdict.DIVERGING),
}
"""What each mark means. Where several parameters have marks, the later row sets the status."""


def run(*elements, stationary=True, walled=False, error=0.0, magnitude=0.0):
    """The evidence of one run. Each element is a string of its marks."""
    marks = {mark: np.array([mark in each.split() for each in elements]) for mark in MARKS}
    rest = {"stationary": stationary, "walled": walled, "error": error, "magnitude": magnitude}
    return Evidence(**marks, **{name: np.asarray(value) for name, value in rest.items()})


def ending(*elements, **rest):
    return Ending(int(rules.ending(run(*elements, **rest))))


class TestTable:
    def test_nothing_amiss_is_a_maximum(self):
        assert ending("", "") == Ending.MAXIMUM
        assert rules.verdicts(run("", "")).tolist() == [Verdict.INTERIOR] * 2

    @pytest.mark.parametrize("mark", TABLE)
    def test_each_row(self, mark):
        status, verdict = TABLE[mark]
        assert STATUS_OF[ending("", mark)] == status
        assert rules.verdicts(run("", mark)).tolist() == [Verdict.INTERIOR, verdict]

    def test_the_later_row_sets_the_status_and_each_parameter_keeps_its_verdict(self):
        for earlier, later in itertools.combinations(TABLE, 2):
            for marks in [(earlier, later), (later, earlier)]:
                assert STATUS_OF[ending(*marks)] == TABLE[later][0], marks
                assert rules.verdicts(run(*marks)).tolist() == [TABLE[mark][1] for mark in marks]

    @pytest.mark.parametrize("mark", ["", *TABLE])
    def test_a_wall_is_the_last_row(self, mark):
        # An unbounded likelihood always ends where floats do, so that is no wall.
        assert ending(mark, walled=True) == (Ending.SPIKE if mark == "explodes" else Ending.WALL)
        assert STATUS_OF[Ending.WALL] == Status.NOT_CONVERGED

    @pytest.mark.parametrize("limit", ["on_limit", "on_edge", "near_limit"])
    def test_a_parameter_at_a_finite_limit_diverges_only_if_the_likelihood_is_unbounded(self, limit):
        assert STATUS_OF[ending(f"{limit} to_infinity")] == Status.BOUNDARY
        assert rules.verdicts(run(f"{limit} explodes")).tolist() == [Verdict.DIVERGING]

    @pytest.mark.parametrize("mark", ["", "on_limit", "flat", "to_infinity"])
    def test_nothing_is_certified_without_a_maximum_in_the_rest_or_without_digits(self, mark):
        assert ending("", mark, stationary=False) == Ending.STALLED
        for error in (2e-3, np.inf, np.nan):
            assert ending("", mark, error=error) == Ending.ROUNDING

    def test_a_limit_is_promised_fewer_digits_than_a_maximum(self):
        assert ending("", error=1e-7) == Ending.MAXIMUM
        assert ending("", error=2e-6) == ending("on_limit", error=2e-6) == Ending.ROUNDING
        assert ending("to_infinity", error=1e-4) == Ending.FINITE_SUPREMUM

    def test_rounding_that_comes_with_huge_terms_is_allowed(self):
        assert ending("", error=1e-4, magnitude=1e11) == Ending.MAXIMUM
        assert ending("", error=1e10, magnitude=1e11) == Ending.ROUNDING


@pytest.mark.parametrize(
    ("one", "other", "rose", "curable", "expected"),
    [
        (Side.ABRUPT, Side.ABRUPT, False, False, Course.MAXIMUM),
        (Side.GRADUAL, Side.ABRUPT, True, False, Course.MAXIMUM),
        (Side.ABRUPT, Side.ABRUPT, False, True, Course.FLAT),
        (Side.OPEN, Side.OPEN, False, False, Course.FLAT),
        (Side.OPEN, Side.ABRUPT, False, False, Course.FLAT),
        (Side.OPEN, Side.ABRUPT, True, False, Course.LIMIT),
        (Side.OPEN, Side.GRADUAL, False, False, Course.LIMIT),
        (Side.OPEN, Side.GRADUAL, False, True, Course.LIMIT),
        (Side.WALL, Side.GRADUAL, True, False, Course.WALL),
        (Side.WALL, Side.OPEN, True, True, Course.WALL),
        *[(Side.PEAK, side, True, True, Course.FREE) for side in Side],
    ],
)
def test_the_course_of_a_profile_whichever_way_it_is_followed(one, other, rose, curable, expected):
    sides = np.array([one, other], int)
    assert rules.course(sides, sides[::-1], np.array(rose), np.array(curable)).tolist() == [expected] * 2


@pytest.mark.parametrize(
    ("claimed", "value", "error", "magnitude", "expected"),
    [
        (-100.0, -100.0, 1e-13, 100, True),
        (-100 + 1e-8, -100.0, 1e-13, 100, True),
        (-100 + 1e-6, -100.0, 1e-13, 100, False),
        (-100 - 1e-6, -100.0, 1e-13, 100, False),
        (-100.0, -100.0, 2e-6, 100, False),
        (3511.0, -40.0, 1e4, 40, False),
        (-1e11 + 1e-4, -1e11, 1e-4, 1e11, True),
        (-1e11 + 1, -1e11, 1e-4, 1e11, False),
        (np.nan, -100.0, 0, 100, False),
        (-100.0, np.nan, 0, 100, False),
        (-100.0, -100.0, np.nan, 100, False),
        (np.inf, -100.0, 0, 100, False),
    ],
)
def test_a_value_is_confirmed_if_it_agrees_and_has_its_digits(claimed, value, error, magnitude, expected):
    assert rules.is_confirmed(*np.array([claimed, value, error, magnitude])) == expected


@pytest.mark.parametrize(
    ("profile", "unbounded"),
    [
        pytest.param(lambda t: 5 * t, True, id="a collapsing variance"),
        pytest.param(lambda t: t / 2 - np.exp(-t), True, id="a spike on one row"),
        pytest.param(lambda t: np.log(1 + t), True, id="log log"),
        pytest.param(lambda t: -50 * np.exp(-t), False, id="a limit"),
        pytest.param(lambda t: -500 * np.exp(-t / 5), False, id="a slow limit"),
        pytest.param(lambda t: -100 / (1 + t), False, id="a limit approached as 1 / log"),
        pytest.param(lambda t: -((t - 30) ** 2), False, id="a maximum"),
        pytest.param(lambda t: 5 * t - 5 * np.exp(t - 30), False, id="a tiny variance"),
        pytest.param(lambda t: np.exp(t / 3), False, id="a steepening climb"),
        pytest.param(lambda t: 0 * t, False, id="a plateau"),
    ],
)
def test_growth_without_limit(profile, unbounded):
    """The run has gone from t = 0 to 30, where t is the logarithm of the parameter."""
    far, near = np.diff(profile(np.array([10.0, 20.0, 30.0])))
    last_slope = (profile(30 + 1e-4) - profile(30 - 1e-4)) / 2e-4
    assert rules.grows_without_limit(last_slope, near / 10, near, far) == unbounded


INFORMATION = np.array([[4.0, 1, 2], [1, 3, -1], [2, -1, 5]])


class TestEvidence:
    def test_a_profile_is_a_schur_complement(self):
        # The block that is solved for has the inverse [[3, -1], [-1, 4]] / 11. The rest must not be read.
        covariance = np.array([[3, -1, np.nan], [-1, 4, np.nan], [np.nan] * 3]) / 11
        covariance = Dense(covariance).masked(np.array([True, True, False]))
        at = evidence.profile(np.array([1.0, 2, 3]), Dense(INFORMATION), covariance)
        assert_allclose(at.tangents[:, 2], [-7 / 11, 6 / 11, 1])
        assert at.curvature[2] == pytest.approx(1 / np.linalg.inv(INFORMATION)[2, 2])
        assert at.slope[2] == pytest.approx(3 + 5 / 11)
        assert_allclose([at.slope[:2], at.curvature[:2]], 0, atol=1e-14)

    def test_each_held_coordinate_is_profiled_with_the_others_held(self):
        covariance = Dense(np.full((3, 3), 1 / 4)).masked(np.array([True, False, False]))
        at = evidence.profile(np.array([1.0, 2, 3]), Dense(INFORMATION), covariance)
        assert_allclose(at.curvature, [0, 3 - 1 / 4, 5 - 4 / 4])
        assert_allclose(at.slope, [0, 2 - 1 / 4, 3 - 2 / 4])

    @pytest.mark.parametrize(
        ("diagonal", "free", "stretch", "expected"),
        [
            ([100, 1, 10], [1, 1, 1], [1, 1, 1], [1]),
            ([100, 1, 10], [1, 0, 1], [1, 1, 1], [2]),
            ([100, 1, 10], [1, 1, 1], [1, 1000, 1], [2]),
            ([1e-9, 1, 1e-12], [1, 1, 1], [1, 1, 1], [0, 2]),
            ([1, 0, 1], [1, 1, 1], [1, 1, 1], [1]),
            ([1, 1, np.nan], [1, 1, 1], [1, 1, 1], [2]),
            ([1, 0, 1], [0, 0, 0], [1, 1, 1], []),
        ],
    )
    def test_the_loosest_of_independent_coordinates(self, diagonal, free, stretch, expected):
        found = evidence.loosest(
            Dense(np.diag(np.array(diagonal, float))), np.array(free, bool), np.array(stretch, float)
        )
        assert np.flatnonzero(found).tolist() == expected

    def test_one_coordinate_is_held_for_each_ridge(self):
        information = np.diag([0.0, 0, 0, 0, 7])
        information[:2, :2], information[2:4, 2:4] = np.outer([1, 2], [1, 2]), np.outer([3, -1], [3, -1])
        found = evidence.loosest(Dense(information), np.ones(5, bool), np.ones(5))
        assert [found[:2].sum(), found[2:4].sum(), found[4]] == [1, 1, 0]

    @pytest.mark.parametrize("side", [-1, 1])
    @pytest.mark.parametrize(
        ("outward", "curvature", "own", "expected"),
        [
            pytest.param(2, 0, 0, True, id="rises outward"),
            pytest.param(2, -5, 1, True, id="rises outward and is convex"),
            pytest.param(-2, 5, 5, False, id="rises inward"),
            pytest.param(0, 5, 5, True, id="even about the bound"),
            pytest.param(0, -5, 5, False, id="a minimum"),
            pytest.param(1e-12, 1e-12, 1e-12, False, id="flat"),
            pytest.param(0, 1e-3, 1e12, False, id="the rounding of a ridge"),
        ],
    )
    def test_pressing_on_a_bound_in_any_units(self, side, outward, curvature, own, expected):
        unit = np.array([1e-9, 1, 1e9])
        at = evidence.LocalProfile(side * outward / unit, curvature / unit**2, None)
        found = evidence.presses_on_its_bound(np.full(3, side * ON_BOUND), at, own / unit**2, unit)
        assert found.tolist() == [expected] * 3

    @pytest.mark.parametrize(
        ("power", "distance", "expected"),
        [(0.5, 1e-10, True), (20, 1e-13, True), (0.5, 1e-2, False), (-0.5, 1e-10, False), (1e-8, 1e-10, False)],
    )
    def test_a_pole_close_by_is_singular(self, power, distance, expected):
        """The log-likelihood is -power * log(distance), and the curvature is minus its second derivative."""
        slope = np.array([-1, 1]) * power / distance
        assert evidence.is_singular(slope, -power / distance**2).tolist() == [expected] * 2

    def test_a_stationary_point_is_not_singular(self):
        assert not evidence.is_singular(np.zeros(3), np.array([-1e12, 0, 1e12])).any()


@pytest.mark.parametrize(
    "function",
    [
        *(rules.verdicts, rules.ending, rules.course, rules.is_confirmed, rules.grows_without_limit),
        *(evidence.profile, evidence.presses_on_its_bound),
        *(evidence.looseness, evidence.loosest, evidence.is_singular),
    ],
    ids=lambda function: function.__name__,
)
def test_one_run_in_jax_is_as_many_in_numpy(rng, function):
    def flags(chance, *shape):
        return rng.uniform(size=(300, *shape)) < chance

    def sizes(least, most, *shape):
        return 10 ** rng.uniform(least, most, (300, *shape))

    def signed(least, most, *shape):
        return np.where(flags(0.5, *shape), 1, -1) * sizes(least, most, *shape)

    runs = Evidence(*(flags(0.08, 4) for _ in MARKS), flags(0.9), flags(0.1), sizes(-12, -3), sizes(-6, 2))
    root = rng.normal(size=(300, 4, 8)) * sizes(-4, 1, 4, 1)
    information, free = Dense(root @ root.mT), flags(0.7, 4)
    at = evidence.LocalProfile(signed(-9, 0, 4), signed(-9, 0, 4), information.full())
    args = {
        rules.verdicts: [runs],
        rules.ending: [runs],
        rules.course: [*rng.integers(len(Side), size=(2, 300, 4)), flags(0.5, 4), flags(0.5, 4)],
        rules.is_confirmed: [signed(-9, -5), np.zeros(300), sizes(-10, -5), sizes(0, 8)],
        rules.grows_without_limit: [sizes(-1, 1) for _ in range(4)],
        evidence.profile: [signed(-1, 1, 4), information, Dense(rng.normal(size=(300, 4, 4)))],
        evidence.presses_on_its_bound: [signed(0, 0, 4) * ON_BOUND, at, sizes(-3, 3, 4), sizes(-1, 1, 4)],
        evidence.looseness: [information, free, sizes(-1, 1, 4)],
        evidence.loosest: [information, free, sizes(-1, 1, 4)],
        evidence.is_singular: [signed(0, 10), signed(5, 20)],
    }[function]
    many, each = jax.tree.leaves(function(*args)), jax.tree.leaves(jax.jit(jax.vmap(function))(*args))
    for in_numpy, in_jax in zip(many, each, strict=True):
        assert isinstance(in_numpy, np.ndarray)
        assert len(np.unique(in_numpy)) > 1
        if in_numpy.dtype == float:
            assert_allclose(in_jax, in_numpy, rtol=1e-8, atol=1e-12)
        else:
            assert_array_equal(in_jax, in_numpy)
