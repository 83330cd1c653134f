"""The bootstrap, calibration and cross-validation."""
