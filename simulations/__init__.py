"""Benchmarks and experiments. Not installed."""
