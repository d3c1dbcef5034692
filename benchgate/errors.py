"""The one error that users are meant to see."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(Exception):
    """Bad usage or input. The message names the cause; the command line prints it and exits 2."""

    exit_status = 2


class CellError(InputError):
    """`position` is that of the cell among those given."""

    def __init__(self, position: int, cause: str) -> None:
        super().__init__(cause)
        self.position = position


@contextmanager
def naming(origin: object) -> Iterator[None]:
    """Put a file's name, or another origin, before the cause of an error, the file system's included."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{origin}: {error.strerror or error}") from None
    except InputError as error:
        error.args = (f"{origin}: {str(error).removeprefix(f'{origin}: ')}",)
        raise


def suggest(word: object, known: Iterable[str], listing: str = "") -> str:
    """` Did you mean 'x'?` for the nearest known name. If none is near: `listing` and all, or nothing."""
    names = list(known)
    if nearest := difflib.get_close_matches(str(word), names, n=1, cutoff=0.5):
        return f" Did you mean {nearest[0]!r}?"
    return listing and f" {listing} {', '.join(names)}."
