"""Checks of a density against its data, and a debugger for when it is not finite."""
