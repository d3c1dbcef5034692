"""Thin bindings to NVIDIA's libraries. Nothing is loaded until it is called."""
