"""Constraints, names, and the map between the user's pytree and a flat free vector."""
