"""Find the user's own line behind a traced operation or an exception."""

import linecache
import os
import sysconfig
from collections.abc import Iterable

import jax

from mlejax.likelihood.graph import Node

_JAX = os.path.dirname(jax.__file__)
_LIBRARIES = (_JAX, os.path.dirname(os.path.dirname(__file__)) + os.sep, *map(sysconfig.get_path, ["purelib", "stdlib"]))
_JAX_FUNCTIONS = tuple(os.path.join(_JAX, "_src", part, "") for part in ("numpy", "scipy", "nn"))


def users_line(frames: Iterable[tuple[str, int]]) -> str:
    """The first of the frames, innermost first, that is not in a library."""
    for file, number in frames:
        if not file.startswith(_LIBRARIES):
            text = linecache.getline(file, number).strip()
            return f"line {number} of {os.path.basename(file)}" + (f" (`{text}`)" if text else "")
    return "the density"


def line_of(node: Node) -> str:
    return users_line((frame.file_name, frame.line_num) for frame in (node.site.frames if node.site else ()))


def is_called_by_jax(node: Node) -> bool:
    """Whether one of JAX's numerical functions made this call, rather than the user."""
    files = (frame.file_name for frame in (node.site.frames if node.site else ()))
    caller = next((f for f in files if not f.endswith(("custom_derivatives.py", "traceback_util.py"))), "")
    return caller.startswith(_JAX_FUNCTIONS)
