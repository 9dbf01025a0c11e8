"""Record sets from labelled regions, and from unlabelled imagery."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import shapely

from s2bt import bands as band_names
from s2bt import progress
from s2bt.bands import Bands
from s2bt.cluster import Cluster, connect
from s2bt.errors import S2btError, listing
from s2bt.grid import CHIP
from s2bt.imagery import names
from s2bt.imagery.access import redacted
from s2bt.imagery.catalog import Catalog
from s2bt.imagery.chips import Cutter, chip_grid
from s2bt.imagery.clouds import observed_here
from s2bt.imagery.images import find_inputs, read_image, read_images
from s2bt.imagery.radiometry import Radiometry
from s2bt.imagery.scene import Pixels, Scene, closed_scene
from s2bt.imagery.source import Hints
from s2bt.labels.hints import RegionHints
from s2bt.labels.matching import locate, region_chips, shared_bands
from s2bt.labels.regions import labels_of
from s2bt.labels.table import read_table
from s2bt.records.options import RegionChips
from s2bt.records.store import WEAK_LABEL, Example, RecordSet, write_records
from s2bt.storage import PathLike

log = logging.getLogger(__name__)


def _example(scene: Scene, pixels: Pixels, name: str, label: float, mask: np.ndarray) -> Example:
    return Example(pixels.chip(), name, label, mask, "train", scene.name, scene.day, *pixels.grid.centre)


def _unknown_chips(
    taken: dict[Scene, list[tuple[Pixels, np.ndarray]]], bands: Bands, how: RegionChips
) -> Iterator[Example]:
    """Clear chips at random places of the labelled scenes, away from the regions, with masks shaped like theirs."""
    random = np.random.default_rng(how.seed)
    scenes, made = list(taken), 0
    for scene, share in zip(scenes, np.array_split(np.arange(how.unknown), len(scenes)), strict=True):
        grid = chip_grid(scene)
        spots = [np.argwhere(mask).mean(axis=0) + pixels.grid.origin_in(grid) for pixels, mask in taken[scene]]
        reach = [np.ptp(np.argwhere(mask), axis=0).max() + 1 for _, mask in taken[scene]]
        labelled = shapely.union_all(shapely.buffer(shapely.points(spots), reach))
        goal = made + len(share)
        for _ in range(30):
            centres = random.integers(0, grid.shape, (goal - made, 2))
            centres = centres[~shapely.intersects_xy(labelled, *centres.T)]
            for pixels in scene.read_many(
                [grid.window(row, column, CHIP, CHIP) for row, column in centres - CHIP // 2], bands
            ):
                mask = taken[scene][random.integers(len(spots))][1]
                if observed_here(pixels, scene)[mask].mean() > 0.9:
                    made += 1
                    yield _example(scene, pixels, f"unknown {made}", WEAK_LABEL, mask & pixels.valid)
        scene.close()
    if made < how.unknown:
        log.warning("The scenes have room for only %d unknown chips away from the regions.", made)


def records_from_regions(
    labels: PathLike,
    out: PathLike,
    scenes: Sequence[PathLike] = (),
    chips: RegionChips = RegionChips(),
    hints: Hints = Hints(),
    table_hints: RegionHints = RegionHints(),
    catalog: Catalog = Catalog(),
    scheduler: str = "",
) -> RecordSet:
    """A chip and a mask for each row of `labels`. Without `scenes`, their windows come from the catalogue."""
    table = read_table(labels, table_hints)
    classes, values, problems = labels_of(table, table_hints)
    if chips.unknown and len(classes) != 2:
        raise S2btError(f"--unknown needs two classes, and {labels} has {len(classes)}. Leave it out.")
    regions, matches = locate(table, scenes, hints, table_hints, catalog, problems)
    used = list(dict.fromkeys(candidates[0] for candidates in matches))
    bands = shared_bands(list(dict.fromkeys(scene for candidates in matches for scene in candidates)))

    def examples(cluster: Cluster) -> Iterator[Example]:
        clouded = []
        taken: dict[Scene, list[tuple[Pixels, np.ndarray]]] = {}
        for position, scene, pixels, mask, clear in region_chips(table, regions, matches, bands, cluster):
            clouded += [] if clear else [regions[position].number]
            if chips.unknown:
                taken.setdefault(scene, []).append((pixels, mask))
            yield _example(scene, pixels, f"row {regions[position].number}", values[position], mask)
        if clouded:
            log.warning("Kept, though mostly under cloud: rows %s.", listing(sorted(clouded), 30))
        if chips.unknown:
            yield from _unknown_chips(taken, bands, chips)

    reasons = {}
    for scene in used:
        with scene:
            reasons[scene.name] = scene.radiometry.why
    made_from = {"labels": table.path.name, "scenes": reasons}
    with connect(scheduler) as cluster:
        return write_records(out, examples(cluster), bands, made_from, classes, regions=True)


def _array_chips(path: Path, hints: Hints) -> tuple[np.ndarray, Bands]:
    """An .npy array of chips, (N, bands, 64, 64) or (N, 64, 64, bands). It has no metadata, so flags must say all."""
    try:
        array = np.load(path, mmap_mode="r")
    except (ValueError, EOFError) as error:
        raise S2btError(f"{path} is not a plain NumPy array ({error}). Save it with numpy.save.") from None
    array = np.moveaxis(array, 1, -1) if array.shape[2:] == (CHIP, CHIP) else array
    if array.shape[1:] != (CHIP, CHIP, len(hints.bands)) or hints.scale is None:
        raise S2btError(f"{path} has shape {array.shape}. Give 64x64 chips, with --bands for each band and --scale.")
    return array, band_names.parse(hints.bands)


def records_from_scenes(
    locations: Sequence[PathLike], out: PathLike, hints: Hints = Hints(), stride: int = CHIP, scheduler: str = ""
) -> RecordSet:
    """Unlabelled chips from scenes, folders of images, or .npy arrays. They keep the bands that all have."""
    arrays = {Path(place): _array_chips(Path(place), hints) for place in locations if str(place).endswith(".npy")}
    others = [place for place in locations if Path(place) not in arrays]
    files, sources = find_inputs(others) if others or not arrays else ([], [])
    scenes = [closed_scene(source, hints) for source in sources]
    have = [bands for _, bands in arrays.values()] + [read_image(str(file), hints)[1] for file in files[:1]]
    have += [shared_bands(scenes)] if scenes else []
    bands = tuple(band for band in band_names.ALL if all(band in each for each in have))
    if not bands:
        raise S2btError("The inputs share no band. Make a record set of each kind; `pretrain` takes several.")

    def examples(cluster: Cluster) -> Iterator[Example]:
        for path, (array, own) in arrays.items():
            rule = Radiometry(hints.scale or 1, hints.offset or 0, "flags")
            for number, chip in enumerate(array):
                values = rule.reflectance(
                    np.moveaxis(chip, -1, 0)[band_names.positions(own, bands)], bands, None, False
                )
                yield Example(np.moveaxis(np.nan_to_num(values), 0, -1), f"{path.stem} {number}")
        for paths, chips, own, _ in read_images(files, hints):
            picked = band_names.pick(chips, own, bands, paths[0], "A record set of the first image's bands")
            yield from (Example(chip, path.name) for path, chip in zip(paths, picked, strict=True))
        for scene in scenes:
            with scene:
                cutter = Cutter(scene, bands, stride, least=0.8)
                blocks = cluster.map(cutter.cut, progress.bar(cutter.blocks, scene.name[:40], unit="block"))
                for block in progress.ahead(filter(None, blocks)):
                    for chip, name, (lon, lat) in zip(block.values, block.ids(scene), block.centres, strict=True):
                        yield Example(chip, name, scene=scene.name, date=scene.day, lon=lon, lat=lat)

    made_from = {"imagery": [names.plain(redacted(place)) for place in locations]}
    with connect(scheduler) as cluster:
        return write_records(out, examples(cluster), bands, made_from)
