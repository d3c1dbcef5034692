"""Measuring one case: checking, searching, timing and deriving rates."""
