"""Measures benchmarks on a target."""
