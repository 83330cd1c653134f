"""`Fit`, `Fits`, what their methods return, and how all these are shown and saved."""
