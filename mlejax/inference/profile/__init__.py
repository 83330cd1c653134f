"""The profile likelihood: intervals, curves, contours and surfaces."""
