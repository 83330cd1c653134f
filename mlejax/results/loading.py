"""Open a saved result."""

import os
from typing import Any, Unpack

from mlejax.base.options import Data, FitOptions
from mlejax.results import storage
from mlejax.results.fit import Fit, Fits
from mlejax.results.state import ResultState


def load(
    path: str | os.PathLike[str], model: Any = None, data: Data = None, **options: Unpack[FitOptions]
) -> Fit | Fits:
    """A result written by `save`. Its tables need nothing more. With a model and data, it is also given to `attach`.

    Raises:
        ValueError: The file is damaged, or is of a newer format.
    """
    if model is None and (options or data is not None):
        raise TypeError("The data and their options are for attach, which needs the model too.")
    record, many, keys, responses = storage.read(path)
    state = ResultState(record, None, many, keys, responses)
    result = Fits(state) if many else Fit(state)
    return result if model is None else result.attach(model, data, **options)
