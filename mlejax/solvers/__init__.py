"""Pure `init` and `step` functions that maximise, and the one loop that drives them.

Every array in a solver's state has the independent problems, or lanes, on its last axis, where they vectorise.
"""
