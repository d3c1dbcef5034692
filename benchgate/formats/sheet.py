"""Tables as spreadsheets save them: any separator, a title above the header, blank rows, stray spaces."""

import csv
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from benchgate.errors import InputError
from benchgate.formats.document import Document

Codes = NDArray[np.integer]

_ROWS_ABOVE_HEADER = 30
_LINE = re.compile(rb"([^\r\n]*)(?:\r\n?|\n|$)")
_FORMULA = re.compile(r"['\s]*[=+\-@]")


@dataclass(frozen=True)
class Header:
    names: list[str]
    separator: str
    line: int
    end: int
    # Whether a space follows each separator.
    spaced: bool


@dataclass(frozen=True)
class Labels:
    """A column of text: each row's position among the distinct `texts`, which are in order of appearance."""

    codes: Codes
    texts: list[str]

    def __getitem__(self, row: int) -> str:
        return self.texts[int(self.codes[row])]


def find_header(document: Document, wanted: Collection[str]) -> Header | None:
    """The row near the top that names the most of the wanted columns, if one names at least two."""
    best, most = None, 1
    lines = _LINE.finditer(document.content, 0, len(document.head.encode()))
    for number, line in enumerate(islice(lines, _ROWS_ABOVE_HEADER), 1):
        for separator in ",;\t|":
            cells = next(csv.reader([line[1].decode()], delimiter=separator, skipinitialspace=True))
            names = [cell.strip().lower() for cell in cells]
            if (count := len(set(names) & set(wanted))) > most:
                spaced = f"{separator} ".encode() in line[1]
                best, most = Header(names, separator, number, line.end(), spaced), count
        if most == len(wanted):
            break
    return best


class Sheet:
    """The wanted columns below a header, without the blank rows."""

    def __init__(self, document: Document, header: Header, texts: Collection[str], number: str) -> None:
        """`texts` names columns whose cells repeat; `number` names the one that is kept cell by cell."""
        self.header = header
        self._document = document
        for name in (*texts, number):
            if header.names.count(name) > 1:
                raise InputError(f"line {header.line}: there are two columns called {name}")
        present = [name for name in texts if name in header.names]
        table = self._parse(
            {**dict.fromkeys(present, pa.dictionary(pa.int32(), pa.string())), number: pa.string()}
        )
        self.numbers = pc.utf8_trim_whitespace(table[number])
        self._labels = {name: _labels(table[name].combine_chunks()) for name in present}
        self._filled = pc.binary_length(self.numbers).to_numpy() > 0
        if not self._filled.all():
            self._drop_blank_rows()
        self.rows = len(self.numbers)
        if not self.rows:
            raise InputError("there are no rows below the header")

    def __contains__(self, name: str) -> bool:
        return name in self._labels

    def labels(self, name: str) -> Labels:
        """A column that the sheet lacks is blank."""
        return self._labels.get(name) or Labels(np.zeros(self.rows, dtype=np.int8), [""])

    def _drop_blank_rows(self) -> None:
        for column in self._labels.values():
            self._filled |= np.array([text != "" for text in column.texts])[column.codes]
        self.numbers = self.numbers.filter(self._filled)
        for name, column in self._labels.items():
            used, codes = np.unique(column.codes[self._filled], return_inverse=True)
            self._labels[name] = Labels(codes, [column.texts[code] for code in used])

    def error(self, row: int, cause: str) -> InputError:
        """An error that names the line of the file on which a row is."""
        record = int(np.flatnonzero(self._filled)[row])
        body = self._document.content[self.header.end :].decode()
        reader = csv.reader(body.splitlines(), delimiter=self.header.separator)
        next(islice((r for r in reader if len(r) == len(self.header.names)), record, None), None)
        return InputError(f"line {self.header.line + reader.line_num}: {cause}")

    def _parse(self, types: dict[str, pa.DataType]) -> pa.Table:
        header, content = self.header, self._document.content
        body = pa.py_buffer(content)[header.end :]
        # The parser takes a quote for text unless it starts its cell.
        if header.spaced:
            body = pa.py_buffer(
                body.to_pybytes().replace(f'{header.separator} "'.encode(), f'{header.separator}"'.encode())
            )
        ragged = []

        def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.strip(f' \t"{header.separator}'):
                return "skip"
            ragged.append(row)
            return "error"

        try:
            return pyarrow.csv.read_csv(
                body,
                pyarrow.csv.ReadOptions(column_names=header.names, use_threads=False),
                pyarrow.csv.ParseOptions(
                    delimiter=header.separator, newlines_in_values=True, invalid_row_handler=on_ragged
                ),
                pyarrow.csv.ConvertOptions(include_columns=list(types), column_types=types),
            )
        except pa.ArrowInvalid as error:
            if not ragged:
                empty = not content[header.end :].strip()
                raise InputError("there are no rows below the header" if empty else str(error)) from None
        row = ragged[0]
        cause = "is the file cut off?" if row.actual_columns < row.expected_columns else "is a quote missing?"
        raise InputError(
            f"the row {row.text[:80]!r} has {row.actual_columns} of the header's "
            f"{row.expected_columns} cells; {cause}"
        )


def guard_formula(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running the text. Reading a sheet takes it off again."""
    return f"'{text}" if _FORMULA.match(text) else text


def _labels(cells: pa.DictionaryArray) -> Labels:
    distinct: dict[str, int] = {}
    merged = [
        distinct.setdefault(_clean(text.strip()), len(distinct)) for text in cells.dictionary.to_pylist()
    ]
    return Labels(np.array(merged, dtype=np.int32)[cells.indices.to_numpy()], list(distinct))


def _clean(text: str) -> str:
    text = unicodedata.normalize("NFC", text).replace("\u00a0", " ")
    return text.removeprefix("'") if _FORMULA.match(text) else text
