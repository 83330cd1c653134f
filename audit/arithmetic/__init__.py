"""Three ways to evaluate a formula: fast, with a bound on the rounding, and to any number of digits.

Each is a namespace with `pi`, `log`, `exp`, `sqrt`, `cos`, `lgamma`, `i0e`, `ndtr`, `mean`, `pick` and `scan`. Rows lie
along the last axis, where a parameter has length 1. In each, log(0) is a huge negative number, so that 0 log(0) is 0.
"""
