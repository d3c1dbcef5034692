"""Units that convert into one another."""

from functools import lru_cache

_SECONDS = {"ps": 1e-12, "ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0}
_SECONDS |= {"nsec": 1e-9, "usec": 1e-6, "msec": 1e-3, "sec": 1.0}
_SECONDS |= {"nanoseconds": 1e-9, "microseconds": 1e-6, "milliseconds": 1e-3, "seconds": 1.0}
_PREFIXES = {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
_PREFIXES |= {"Ki": 2.0**10, "Mi": 2.0**20, "Gi": 2.0**30, "Ti": 2.0**40}
_STEMS = {"B": "B", "bytes": "B", "FLOPS": "FLOP/s", "FLOP": "FLOP", "OPS": "OP/s", "OP": "OP", "Hz": "Hz"}
_SCALES = {name: ("s", scale) for name, scale in _SECONDS.items()} | {
    prefix + stem: (kind, scale) for prefix, scale in _PREFIXES.items() for stem, kind in _STEMS.items()
}


def _split(unit: str) -> tuple[str, float]:
    head, slash, rest = unit.partition("/")
    kind, scale = _SCALES.get(head, (head, 1.0))
    return kind + slash + rest, scale


@lru_cache(maxsize=1024)
def conversion(source: str, target: str) -> float | None:
    """What a value in `source` is multiplied by to be in `target`; None if they measure different things."""
    (source_kind, source_scale), (target_kind, target_scale) = _split(source), _split(target)
    return source_scale / target_scale if source_kind == target_kind else None
