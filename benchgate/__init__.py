"""Nightly GPU benchmarks and release sign-off."""
