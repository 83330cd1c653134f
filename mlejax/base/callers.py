"""Find the user's call on the stack."""

import inspect
import traceback
from types import FrameType


def users_frame() -> tuple[int, FrameType]:
    """The innermost frame that is not mlejax's, or that of a NumPy decorator, and how many calls up it is."""
    frames = enumerate(frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return next(
        (i, f) for i, f in frames if f.f_globals.get("__name__", "").partition(".")[0] not in ("mlejax", "numpy")
    )
