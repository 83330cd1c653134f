"""What can be learnt after a fit: covariances, derived quantities, profiles, tests and resampling."""
