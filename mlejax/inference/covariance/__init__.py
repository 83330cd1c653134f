"""Covariances other than the observed one, the delta method and Wald intervals."""
