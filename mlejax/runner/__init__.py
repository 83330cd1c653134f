"""Runs many solves: size buckets, tiles, threads, restarts and retries."""
