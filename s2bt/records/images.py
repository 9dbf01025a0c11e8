"""Labelled images of any size as a record set, so that they go wherever records do."""

import collections
import contextlib
import dataclasses
import hashlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from s2bt import bands as band_names
from s2bt import progress, storage
from s2bt.errors import S2btError, listing
from s2bt.imagery.images import read_image
from s2bt.labels.lists import Listed, read_class_folders, read_list
from s2bt.records.store import Example, RecordSet, write_records


def _with_val(rows: list[Listed]) -> list[Listed]:
    """Every fifth image of each class."""
    seen: collections.Counter[str] = collections.Counter()
    result = []
    for row in rows:
        seen[row.label] += 1
        result.append(dataclasses.replace(row, split="val") if seen[row.label] % 5 == 0 else row)
    return result


def _write(source: Path, out: Path, hold_out: bool) -> RecordSet:
    rows = read_class_folders(source) if source.is_dir() else read_list(source)
    if not rows:
        raise S2btError(
            f"{source} is not a record set, a folder of classes, or a list of classes and images. Give one."
        )
    if bad := [row.number for row in rows if not row.label or not row.image.is_file()]:
        raise S2btError(f"In {source}, rows {listing(bad, 30)} lack a class, or their image is missing. Correct them.")
    rows = _with_val(rows) if hold_out and {row.split for row in rows} == {"train"} else rows
    classes = {name: number for number, name in enumerate(sorted({row.label for row in rows}))}
    bands = read_image(str(rows[0].image))[1]

    def examples() -> Iterator[Example]:
        for row in progress.bar(rows, "Images", unit="image"):
            chip, own, _ = read_image(str(row.image), crop=row.crop)
            chip = band_names.pick(chip, own, bands, row.image, "A set with the first image's bands")
            yield Example(chip, str(row.image), classes[row.label], split=row.split)

    return write_records(
        out,
        examples(),
        bands,
        {"images": hashlib.sha256(repr(sorted((r.image.name, r.label) for r in rows)).encode()).hexdigest()[:16]},
        list(classes),
    )


@contextlib.contextmanager
def labelled_records(source: storage.PathLike, hold_out: bool = False) -> Iterator[RecordSet]:
    """A record set, or temporary records of a folder of classes or a list of (class, image).

    With `hold_out`, images that have no splits of their own get a val split.
    """
    path = Path(source)
    if not path.exists() or (path / storage.MANIFEST).exists():
        yield RecordSet.open(path)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            yield _write(path, Path(scratch, path.stem), hold_out)
