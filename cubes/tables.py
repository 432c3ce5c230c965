"""Tables of numbers in text files, as people type them and spreadsheets save them."""

import re
import unicodedata
from itertools import compress, dropwhile, zip_longest
from pathlib import Path

import numpy as np

from snapcube.cubes.errors import InputError, reading

MAX_BYTES = 2**22
_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(%|nm|um|μm)?")


def read_table(path: Path) -> np.ndarray:
    """``(row, column)``, less titles and columns of text. A percentage becomes a share."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")
    with reading(path, "UTF-8 text"):
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"is over {MAX_BYTES // 2**20} MiB. Keep fewer rows.")
        text = unicodedata.normalize("NFKC", path.read_text(encoding="utf-8-sig"))
        lines = [(n, line.partition("#")[0]) for n, line in enumerate(text.splitlines(), 1)]
        rows = [(n, _cells(line)) for n, line in dropwhile(_is_title, lines) if _cells(line)]
        numeric = [
            any(map(_NUMBER.fullmatch, each))
            for each in zip_longest(*(c for _, c in rows), fillvalue="")
        ]
        table = []
        for number, cells in rows:
            kept = [*compress(cells, numeric)]
            if not 2 <= len(kept) == sum(numeric) or not all(map(_NUMBER.fullmatch, kept)):
                raise InputError(
                    f"line {number} is '{' '.join(cells):.40}', but should be "
                    f"{max(2, sum(numeric))} "
                    "numbers: a wavelength, then its values. Correct it, or start a remark with #."
                )
            table.append([*map(_value, kept)])
        if not table:
            raise InputError("has no rows of numbers. Write one wavelength a row, then its values.")
        return np.array(table)


def _is_title(row: tuple[int, str]) -> bool:
    """It does not begin with a number, or it is words with nothing but spaces between them."""
    numbers = [bool(_NUMBER.fullmatch(cell)) for cell in _cells(row[1])]
    prose = not re.search(r"[,;\t|]", row[1]) and len(numbers) > 2 and not any(numbers[1:])
    return prose or not any(numbers[:1])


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
