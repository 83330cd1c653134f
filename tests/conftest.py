import numpy as np
import pytest
from hypothesis import settings

import mlejax  # noqa: F401 - turns on float64 before any test makes an array

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(20240)
