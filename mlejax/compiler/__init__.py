"""Traces a density to a graph, corrects it, checks it for mistakes, and rewrites it to run faster."""
