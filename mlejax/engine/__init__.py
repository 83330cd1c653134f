"""Evaluates and maximises lists of runs: lanes, chunks, threads, devices, restarts and constraints."""
