"""Lists of image files, each with texts, a text's vector, or a class."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from s2bt.errors import S2btError
from s2bt.imagery.discover import PICTURES, RASTERS, walk
from s2bt.labels.cells import Cells, cell_text, check_file, column_of, folded, number_in, read_cells, text_of

MAX_ROWS = 4_000_000
_HEADINGS = {
    "image": ("image", "image_location", "image_file", "image_path", "file", "filename", "file_name", "path", "imagen"),
    "vector": ("embedding", "embedding_location", "embedding_file"),
    "crop": ("crop", "crop_size", "size", "size_of_the_image"),
    "label": ("label", "class", "class_label", "category", "clase", "etiqueta"),
    "split": ("split", "set"),
}
_TEXT = re.compile(r"(captions?|texts?|sentences?|description|texto)\d*")
_SPLITS = {
    "": "train",
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
}


@dataclass(frozen=True)
class Listed:
    number: int
    image: Path
    split: str = "train"
    label: str = ""
    texts: tuple[str, ...] = ()
    vector: Path | None = None
    crop: int = 0  # The side, in pixels, of the central square to take; 0 for the whole image.


def _header(cells: Cells) -> Cells:
    """The study's lists may have none: then an image's name marks the first row."""
    images = [cell.lower().endswith(PICTURES + RASTERS) for cell in cells]
    if not any(images):
        return cells if column_of(cells, _HEADINGS["image"]) is not None and sum(map(bool, cells)) > 1 else ()
    if cells[0].lower().endswith(".npy") and images[1:2] == [True]:
        return ("embedding", "image", "crop")
    return ("label", "image") if images[1:2] == [True] and not any(cells[2:]) else ()


def _json_rows(path: Path) -> list[tuple[int, dict[str, Any]]]:
    rows = []
    for number, line in enumerate(text_of(path).split("\n"), start=1):
        try:
            rows += [(number, dict(json.loads(line)))] if line.strip() else []
        except (ValueError, TypeError, RecursionError):
            raise S2btError(f"Line {number} of {path} is not a JSON object. Write one object on each line.") from None
    return rows


def _listed(path: Path, number: int, row: dict[str, Any], columns: dict[str, str], text_keys: list[str]) -> Listed:
    image, vector, crop, label, split = (cell_text(row.get(columns.get(name, ""))) for name in _HEADINGS)
    texts = [row.get(key) for key in text_keys]
    flat = (cell_text(text) for value in texts for text in (value if isinstance(value, list) else [value]))
    size = number_in(crop) if crop else 0
    if folded(split) not in _SPLITS or size is None or size < 0:
        cause = (
            f"'{crop}' is not a size in pixels" if folded(split) in _SPLITS else f"'{split}' is not train, val or test"
        )
        raise S2btError(f"Row {number} of {path}: {cause}. Correct it.")
    image_path, vector_path = (path.parent / name.replace("\\", "/") for name in (image, vector))
    return Listed(
        number,
        image_path,
        _SPLITS[folded(split)],
        label,
        tuple(filter(None, flat)),
        vector_path if vector else None,
        int(size),
    )


def read_list(path: Path) -> list[Listed]:
    """The rows of a JSONL file or a table that names images; none if it names none. Paths are relative to it."""
    check_file(path, "a JSONL or CSV file")
    if path.suffix.lower() in (".jsonl", ".ndjson"):
        rows = _json_rows(path)
        header = tuple(dict.fromkeys(key for _, row in rows for key in row))
    else:
        header, cells = read_cells(path, _header, MAX_ROWS)
        if long := next((number for number, row in cells if any(row[len(header) :])), None):
            raise S2btError(
                f"Row {long} of {path} has more cells than its header. Quote cells that hold the separator."
            )
        rows = [(number, dict(zip(header, row, strict=False))) for number, row in cells]
    if len(rows) > MAX_ROWS:
        raise S2btError(f"{path} has over {MAX_ROWS:,} rows. Split it.")
    columns = {name: header[at] for name, names in _HEADINGS.items() if (at := column_of(header, names)) is not None}
    text_keys = [heading for heading in header if _TEXT.fullmatch(folded(heading))]
    return [_listed(path, number, row, columns, text_keys) for number, row in rows] if "image" in columns else []


def read_class_folders(folder: Path) -> list[Listed]:
    """Images in a folder for each class, perhaps below train/, val/ and test/."""
    files = (file for file in walk(folder) if file.suffix.lower() in PICTURES + RASTERS and file.parent != folder)
    return [
        Listed(number, file, _SPLITS.get(file.relative_to(folder).parts[0].lower(), "train"), file.parent.name)
        for number, file in enumerate(files, start=1)
    ]
