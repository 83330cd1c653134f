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

    Examples:
        >>> fit = ml.models.exponential().fit([1.0, 2.0, 3.0, 4.0])
        >>> fit.save("waits.npz")
        >>> print(f"{ml.load('waits.npz').params['rate']:.2f}")
        0.40
    """
    if model is None and (options or data is not None):
        raise TypeError("The data and their options are for attach, which needs the model too.")
    record, many, keys, responses = storage.read(path)
    state = ResultState(record, None, many, keys, responses)
    result = Fits(state) if many else Fit(state)
    return result if model is None else result.attach(model, data, **options)
