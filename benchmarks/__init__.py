"""Measurements beside peers and hardware limits. docs/benchmarks.md has the method and the figures."""
