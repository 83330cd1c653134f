"""`Fit`, `Fits` and their tables."""
