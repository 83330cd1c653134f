"""Covariances and intervals on the natural scale."""
