"""The audit's models: every `Case` at the top level of these modules.

The densities are spelled as in a textbook, and the starts are naive, on purpose. Do not make them more stable.
"""

from audit.case import Case
from audit.models import (
    binary,
    continuous,
    counts,
    curves,
    held_out,
    held_out_2,
    held_out_3,
    held_out_4,
    series,
    survival,
)

CASES = {
    case.name: case
    for module in (counts, binary, continuous, survival, curves, series, held_out, held_out_2, held_out_3, held_out_4)
    for case in vars(module).values()
    if isinstance(case, Case)
}
