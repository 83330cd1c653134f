"""Turns what users bring into checked columns, weights and groups."""
