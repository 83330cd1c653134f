"""Says what kind of point a solve ended at. Every function takes many runs at once, on the first axis."""
