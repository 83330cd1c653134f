"""Rewrites that make a density faster. Each leaves alone what it does not understand.

Where a rewritten density is finite it equals the one that was written. It may be NaN where that is not, as when
log(x / s) has become log x - log s and both are negative. The runner then falls back on the density as written.
"""
