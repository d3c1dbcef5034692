"""Hosts, and the one way in which a job is launched on them."""
