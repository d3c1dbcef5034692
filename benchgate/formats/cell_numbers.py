"""Numbers as people spell them. A column is read one way throughout, or refused as ambiguous."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from benchgate.errors import CellError

# By decimal mark: the marks that may group thousands.
_GROUPING = {".": "[,' \u00a0\u202f\u2019]", ",": "[.' \u00a0\u202f\u2019]"}


def read_numbers(cells: pa.ChunkedArray, separator: str) -> NDArray[np.float64]:
    """A blank cell is NaN."""
    cells = pc.if_else(pc.equal(cells, ""), None, cells)
    try:
        # Spreadsheets separate with semicolons where 1.234 means a thousand, so there it needs a closer look.
        numbers = _spelled(cells, separator) if separator == ";" else cells.cast(pa.float64())
    except pa.ArrowInvalid:
        numbers = _spelled(cells, separator)
    return np.asarray(numbers.to_numpy(), dtype=np.float64)


def _spelled(cells: pa.ChunkedArray, separator: str) -> pa.ChunkedArray:
    readings, misfits = {}, []
    for mark, group in _GROUPING.items():
        number = rf"^[+-]?((\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)(\{mark}\d*)?|\{mark}\d+)([eE][+-]?\d+)?$"
        misfits.append(pc.index(pc.match_substring_regex(cells, number), False).as_py())
        if misfits[-1] < 0:
            plain = pc.replace_substring(pc.replace_substring_regex(cells, group, ""), mark, ".")
            readings[mark] = plain.cast(pa.float64())
    if not readings:
        row = max(misfits)
        raise CellError(row, f"{cells[row].as_py()!r} is not a number, or not spelled like those above it")
    if len(readings) == 2 and (row := pc.index(pc.equal(*readings.values()), False).as_py()) >= 0:
        text = cells[row].as_py()
        if separator != ";" or "," not in text:
            raise CellError(
                row,
                f"{text!r} could be {readings['.'][row]} or {readings[','][row]}; save the file with commas "
                "between cells, decimal points and no thousands separators",
            )
    return readings.get(",", readings.get("."))
