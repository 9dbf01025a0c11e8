"""`segment`: a class map of each image, its hectares, and the change between two dates."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from s2bt import storage
from s2bt.errors import S2btError, listing
from s2bt.imagery.source import Hints
from s2bt.imagery.write import file_names, write_csv, write_geojson
from s2bt.models.folder import Segmenter, load_segmenter
from s2bt.models.spec import SegmenterSpec
from s2bt.report.overlays import draw_map
from s2bt.segmentation import maps
from s2bt.segmentation.images import Image, find_images
from s2bt.segmentation.options import Outputs
from s2bt.segmentation.predict import Predictor

CONVERT_FROM = 20e6  # Pixels in all, from which a converted copy of the network repays its making.
log = logging.getLogger(__name__)

Row = dict[str, Any]


@dataclass(frozen=True)
class Segmented:
    maps: list[Path]
    areas: list[Row]  # The lines of areas.csv.
    change: list[Row] = field(default_factory=list)  # The lines of change.csv.


def _areas(image: Image, name: str, found: maps.ClassMap, spec: SegmenterSpec) -> list[Row]:
    kinds = enumerate(zip([*spec.classes, "not seen"], [*spec.numbers, None], strict=True))
    return [
        {"image": name, "date": image.day, "class": kind, "number": number, "pixels": int(found.pixels[n])}
        | {"ha": None if found.hectares is None else round(float(found.hectares[n]), 2)}
        for n, (kind, number) in kinds
        if number is not None or found.pixels[n]
    ]


def _write_table(path: Path, rows: Sequence[Row]) -> None:
    write_csv(path, list(rows[0]), (list(row.values()) for row in rows))


def _two_dates(images: Sequence[Image], asked: bool) -> bool:
    pair = len(images) == 2 and maps.same_place(images[0].grid, images[1].grid)
    if asked and not pair:
        raise S2btError("--target needs two georeferenced images of one place: the earlier, then the later.")
    return pair and (asked or not images[0].day or images[0].day != images[1].day)


def _target(spec: SegmenterSpec, name: str) -> int:
    known = [each.casefold() for each in spec.classes]
    if name and name.casefold() not in known:
        raise S2btError(f"--target={name} is not a class of the model. Choose from {listing(spec.classes, 30)}.")
    return known.index(name.casefold()) if name else len(known) - 1


def _compare(
    output: storage.Output, pair: Sequence[tuple[Image, maps.ClassMap]], spec: SegmenterSpec, wanted: Outputs
) -> list[Row]:
    (first, before), (second, after) = sorted(pair, key=lambda each: each[0].day * all(image.day for image, _ in pair))
    target = _target(spec, wanted.target)
    rows, shown = maps.map_change(before, after, spec, target, output.path("change.tif"))
    rows = [{"before": first.day or first.name, "after": second.day or second.name} | row for row in rows]
    _write_table(output.path("change.csv"), rows)
    if wanted.pictures:
        row, count = rows[target], 3 if len(spec.classes) == 2 else 4
        labels = ["", f"loss, {row['loss_ha']:,.1f} ha", f"gain, {row['gain_ha']:,.1f} ha", "other change"][:count]
        title = "{class}: {before} to {after}".format(**row)
        draw_map(
            output.path("change.png"),
            title,
            [before.picture, after.picture],
            shown,
            labels,
            list(maps.CHANGES.values())[:count],
            True,
        )
    return rows


def segment(
    images: Sequence[storage.PathLike],
    model: storage.PathLike | Segmenter,
    out: storage.PathLike,
    wanted: Outputs = Outputs(),
    hints: Hints = Hints(),
) -> Segmented:
    """Writes `<stem>.tif` on each image's grid, and areas.csv. Two dates of one place also get change.tif and .csv."""
    model = load_segmenter(model)
    spec, opened = model.spec, [Image.for_model(source, model, hints) for source in find_images(images)]
    _target(spec, wanted.target)
    compare = _two_dates(opened, bool(wanted.target))
    if wanted.polygons and (unplaced := [str(image) for image in opened if not image.grid.crs]):
        raise S2btError(
            f"{listing(unplaced, 3)} has no CRS, so there is nowhere to put polygons. Leave out --polygons."
        )
    predictor = Predictor(model, brief=sum(image.grid.height * image.grid.width for image in opened) < CONVERT_FROM)
    stems, areas, pair = file_names((image.name for image in opened), ["change"] * compare), [], []
    with storage.output_folder(out, "segments") as output:
        for image, stem in zip(opened, stems, strict=True):
            with image:
                found = maps.map_image(predictor, image, output.path(f"{stem}.tif"))
            rows = _areas(image, stem, found, spec)
            areas += rows
            pair += [(image, found)] * compare
            if wanted.polygons:
                write_geojson(output.path(f"{stem}.geojson"), maps.polygons(found, spec))
            if wanted.pictures:
                labels = [row["class"] + (f", {row['ha']:,.1f} ha" if row["ha"] is not None else "") for row in rows]
                labels = labels[: len(spec.classes)]
                draw_map(
                    output.path(f"{stem}.png"),
                    image.name,
                    [found.picture],
                    found.shown,
                    labels,
                    spec.colours,
                    len(labels) == 2,
                )
        change = _compare(output, pair, spec, wanted) if compare else []
        # Earlier runs' maps stay, with their rows, unless this run makes them again.
        earlier = [row for row in output.previous.get("areas", []) if row["image"] not in stems]
        _write_table(output.path("areas.csv"), earlier + areas)
        output.commit({"areas": earlier + areas}, keep=tuple(f"{row['image']}." for row in earlier))
    return Segmented([Path(out, f"{stem}.tif") for stem in stems], areas, change)
