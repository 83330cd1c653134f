"""Traces the density, and builds the log-likelihood, score and information from it."""
