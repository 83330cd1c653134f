"""Brings a model and its data together as a problem, and fits that a slice at a time, here or on an executor."""
