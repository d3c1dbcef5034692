"""The built-in benchmarks, one module a family."""
