"""Find the user's own line behind a traced operation or an exception."""

import linecache
import os
import sysconfig
from collections.abc import Iterable

import jax

from mlejax.compiler.graph import Node

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = (os.path.dirname(jax.__file__), _OURS, *map(sysconfig.get_path, ["purelib", "stdlib"]))


def is_the_users(file: str) -> bool:
    return not file.startswith((*_LIBRARIES, "<frozen "))


def was_made_by(node: Node, functions: tuple[str, ...]) -> bool:
    """Whether the user's line called one of these functions or methods of JAX's, which the graph does not tell."""
    for trace in (node.origin, node.site):
        for frame in trace.frames if trace else ():
            if is_the_users(frame.file_name):
                break
            if frame.function_name.rpartition(".")[2].lstrip("_") in (name.lstrip("_") for name in functions):
                return True
    return False


def users_line(frames: Iterable[tuple[str, int]]) -> str:
    """The first of the frames, innermost first, that is not in a library."""
    for file, number in frames:
        if is_the_users(file):
            text = linecache.getline(file, number).strip()
            return f"line {number} of {os.path.basename(file)}" + (f" (`{text}`)" if text else "")
    return "a step of the model"


def line_of(node: Node) -> str:
    return users_line((frame.file_name, frame.line_num) for frame in (node.site.frames if node.site else ()))


def has_a_library_rule(node: Node) -> bool:
    """Whether a function with a custom derivative, and its rules, are known to be a library's, and so never change."""
    sources = [str(part.debug_info.func_filename) for part in node.params.values() if hasattr(part, "debug_info")]
    # The wrappers in these two files may hold a rule of the user's.
    return len(sources) > 1 and all(
        file.startswith(_LIBRARIES) and not file.endswith(("custom_derivatives.py", "_ad.py")) for file in sources
    )
