"""The benchmarks behind docs/benchmarks.md. `python -m simulations.benchmark` runs them."""
