"""Tables of numbers in text files, as people type them and spreadsheets save them."""

import re
from itertools import dropwhile
from pathlib import Path

import numpy as np

from snapcube.cubes.errors import InputError, reading

MAX_BYTES = 2**22
_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(%|nm|um|µm)?")


def read_table(path: Path) -> np.ndarray:
    """``(row, column)``, less any titles above it. A percentage becomes a share."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")
    with reading(path, "UTF-8 text"):
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"is over {MAX_BYTES // 2**20} MiB. Keep fewer rows.")
        lines = enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1)
        rows = [(n, cells) for n, line in lines if (cells := _cells(line.partition("#")[0]))]
        rows = list(
            dropwhile(lambda row: not all(map(_NUMBER.fullmatch, row[1])) or len(row[1]) < 2, rows)
        )
        if not rows:
            raise InputError(
                "has no rows of two or more numbers. Write one wavelength a row, then its values."
            )
        for number, cells in rows:
            if len(cells) != len(rows[0][1]) or not all(map(_NUMBER.fullmatch, cells)):
                raise InputError(
                    f"line {number} is '{' '.join(cells):.40}', but the first row has "
                    f"{len(rows[0][1])} numbers. Give as many in each, or start a remark with #."
                )
        return np.array([[_value(cell) for cell in cells] for _, cells in rows])


def _cells(line: str) -> list[str]:
    """A comma is a decimal point wherever something else parts the cells."""
    line = re.sub(r'"[^"]*"', lambda quoted: quoted[0][1:-1].replace(",", "."), line).strip()
    if re.search(r"[;\t|]", line):
        cells = re.split(r"[;\t|]", line.replace(",", "."))
    else:
        cells = line.split("," if "," in line and not re.search(r"\d +[-+.\d]", line) else None)
    return [cell.strip().replace(",", ".") for cell in cells if cell.strip()]


def _value(cell: str) -> float:
    found = _NUMBER.fullmatch(cell)
    assert found
    return float(found[1]) / (100 if found[2] == "%" else 1)
