"""Numbers in text, as people type them and spreadsheets save them."""

import re
import unicodedata
from itertools import compress, dropwhile, zip_longest
from pathlib import Path

import numpy as np

from snapcube.cubes.errors import InputError, reading
from snapcube.cubes.io.paths import note_read

MAX_BYTES = 2**22
_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(%|nm|um|μm)?", re.I)
_REMARK = re.compile(r"#(?![A-Z/0]+[!?]?[,;\t|]).*")  # and not a spreadsheet's error cell
_WAVELENGTH = re.compile(r"wave|lambda|λ|^\W*(nm|um|μm)\W*$", re.I)
_SPOILED = re.compile(r"[-+]?(nan|inf|infinity|n/?a)|#.*|\S+ [\d.]+", re.I)  # a number, once


def read_text(path: Path) -> str:
    """A small text file, with any line ends and with or without a byte-order mark."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")
    note_read(path)
    with reading(path, "UTF-8 text"):
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"is over {MAX_BYTES // 2**20} MiB. Keep fewer rows.")
        return path.read_text(encoding="utf-8-sig")


def parse_table(text: str) -> np.ndarray:
    """``(row, column)``, less titles and columns of text. A percentage becomes a share.

    A column that is headed as the wavelengths comes first.
    """
    text = unicodedata.normalize("NFKC", text)
    lines = [(n, _REMARK.sub("", line)) for n, line in enumerate(text.splitlines(), 1)]
    lines = [(number, line) for number, line in lines if _cells(line)]
    rows = [(number, _cells(line)) for number, line in dropwhile(_is_title, lines)]
    columns = zip_longest(*(cells for _, cells in rows), fillvalue="")
    numeric = [any(map(_NUMBER.fullmatch, column)) for column in columns]
    table = []
    for number, cells in rows:
        kept = [*compress(cells, numeric)]
        if len(kept) != sum(numeric) or not all(map(_NUMBER.fullmatch, kept)):
            raise InputError(
                f"line {number} is '{' '.join(cells):.40}', but should hold {sum(numeric)} "
                f"number{'s' * (sum(numeric) > 1)}, as other rows do. Correct it, or start a "
                "remark with #."
            )
        table.append([*map(_value, kept)])
    if not table:
        raise InputError("has no rows of numbers. Write one wavelength a row.")
    heads = _cells(lines[-len(rows) - 1][1]) if len(lines) > len(rows) else []
    named = [bool(_WAVELENGTH.search(head)) for head in compress(heads, numeric)]
    first = named.index(True) if len(heads) == len(numeric) and sum(named) == 1 else 0
    return np.array(table)[:, sorted(range(sum(numeric)), key=lambda column: column != first)]


def parse_list(text: str) -> list[float]:
    """Numbers in a row, which may be in brackets and run over several lines.

    A comma is a decimal point where semicolons, tabs or bars part the numbers.
    """
    text = re.sub(
        r"""[\[\]{}()"']|(?i:(?<=[\d\s])nm\b)""", " ", unicodedata.normalize("NFKC", text)
    )
    cells = re.split(r"[;\t|\n]", text)
    if re.search(r"\d\s*[;\t|]", text) and all(
        re.fullmatch(r"\s*[^\s,]*(,\d+)?\s*", c) for c in cells
    ):
        text = re.sub(r"(?<=\d),(?=\d)", ".", text)
    words = re.findall(r"[^\s,;|]+", text)
    if odd := [word for word in words if not _NUMBER.fullmatch(word)]:
        raise InputError(f"'{odd[0]:.40}' is no number. Write a list such as 450, 460.5, 470.")
    return [*map(_value, words)]


def _is_title(row: tuple[int, str]) -> bool:
    """It does not begin with a number, or it is words with nothing but spaces between them."""
    numbers = [bool(_NUMBER.fullmatch(cell)) for cell in _cells(row[1])]
    if numbers[1:] and all(numbers[1:]) and _SPOILED.fullmatch(_cells(row[1])[0]):
        return False
    prose = not re.search(r"[,;\t|]", row[1]) and len(numbers) > 2 and not any(numbers[1:])
    return prose or not any(numbers[:1])


def _cells(line: str) -> list[str]:
    """A comma is a decimal point wherever something else parts the cells."""
    line = re.sub(r'"[^"]*"', lambda quoted: quoted[0][1:-1].replace(",", "."), line)
    line = line.strip().strip("[]")
    if re.search(r"[;\t|]", line):
        cells = re.split(r"[;\t|]", line.replace(",", "."))
    else:
        cells = line.split("," if "," in line and not re.search(r"\d +[-+.\d]", line) else None)
    return [cell.strip().replace(",", ".") for cell in cells if cell.strip()]


def _value(cell: str) -> float:
    found = _NUMBER.fullmatch(cell)
    assert found
    return float(found[1]) / (100 if found[2] == "%" else 1)
