"""The cells of a CSV or a workbook, as people save them: any separator, with titles and empty rows."""

import csv
import datetime as dt
import io
import math
import re
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from s2bt.errors import S2btError
from s2bt.imagery.archive import open_zip

MAX_BYTES = 256 << 20
_HEADER_WITHIN = 50

Cells = tuple[str, ...]


def folded(text: str) -> str:
    """Lower-case letters and digits only, without accents: `Tiene Alga` is `tienealga`, and `Sí` is `si`."""
    return "".join(c for c in unicodedata.normalize("NFKD", text.casefold()) if c.isalnum())


def number_in(text: str) -> float | None:
    try:
        value = float(text.replace(",", ".").replace("−", "-").rstrip("° "))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def column_of(header: Sequence[str], names: Sequence[str]) -> int | None:
    """The position of the first of `names` in a header, whatever its case, accents, spaces or units."""
    keys = [folded(re.sub(r"[(\[].*?[)\]]", "", cell)) for cell in header]
    return next((keys.index(folded(name)) for name in names if folded(name) in keys), None)


def cell_text(value: Any) -> str:
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[s]").item()
    if value is None or (isinstance(value, float | np.floating) and math.isnan(value)):
        return ""
    if isinstance(value, dt.datetime):
        return value.isoformat().removesuffix("T00:00:00")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def check_file(path: Path, kinds: str) -> None:
    if not path.is_file():
        raise S2btError(f"{path} is not a file. Give {kinds}.")
    if path.stat().st_size > MAX_BYTES:
        raise S2btError(f"{path} is over {MAX_BYTES >> 20} MB. Split it.")


def text_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise S2btError(f"{path} is not UTF-8 text. Save it as UTF-8, or a table as .xlsx.") from None


def _readings(path: Path, sheet_name: str) -> Iterable[Iterable[Sequence[Any]]]:
    """The rows under each separator, or of each sheet."""
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        text = text_of(path)
        csv.field_size_limit(MAX_BYTES)
        marks = "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"
        return (csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=True) for mark in marks)
    import openpyxl

    open_zip(path).close()
    try:
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    except (KeyError, SyntaxError, ValueError, zipfile.BadZipFile):
        raise S2btError(f"{path} is not a readable workbook. Save it again as .xlsx.") from None
    return (sheet.iter_rows(values_only=True) for sheet in book.worksheets if sheet_name in ("", sheet.title))


def read_cells(
    path: Path, header_of: Callable[[Cells], Cells], most: int, sheet: str = ""
) -> tuple[Cells, list[tuple[int, Cells]]]:
    """The header and up to `most` + 1 numbered rows, no shorter than it. Both are empty if there is no table.

    The table starts at the first row for which `header_of` gives a header: that row, or else names for its cells.
    """
    for reading in _readings(path, sheet):
        header: Cells = ()
        rows = []
        for number, raw in enumerate(reading, start=1):
            cells = tuple(cell_text(value) for value in raw)
            if not header and (found := header_of(cells)):
                header = found[: max(i for i, cell in enumerate(found) if cell) + 1]
            if header and any(cells) and cells[: len(header)] != header:
                rows.append((number, cells + ("",) * (len(header) - len(cells))))
            if (not header and number > _HEADER_WITHIN) or len(rows) > most:
                break
        if header:
            return header, rows
    return (), []
