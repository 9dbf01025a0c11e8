"""A folder of images and masks, as pieces of bounded size, each in a split."""

import collections
import functools
import hashlib
import itertools
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely

from s2bt import progress
from s2bt.bands import Bands
from s2bt.errors import S2btError, listing
from s2bt.grid import Grid
from s2bt.imagery.discover import PICTURES, RASTERS, walk
from s2bt.imagery.source import Source
from s2bt.labels.hints import RegionHints
from s2bt.labels.table import VECTORS
from s2bt.segmentation.images import Image, source_of
from s2bt.segmentation.legend import UNLABELLED, Legend
from s2bt.segmentation.masks import Mask, PolygonMask, RadarMask, RasterMask
from s2bt.segmentation.options import Layout
from s2bt.storage import PathLike

PIECE = 2048  # The longest side of a piece.
HELD_SHARE = 0.15
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation", "dev"), "val")
_MASK_FILES = (*RASTERS, *PICTURES, *(suffix for suffix in VECTORS if suffix != ".json"))
_ROLE = r"(masks?|labels?|gt|seg|images?|img|sat)"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Piece:
    """An image, or a part of a large one."""

    key: str  # The image's path below the data folder, with the part's corner if it has several.
    image: Image
    window: Grid
    mask: Mask | None
    radar: RadarMask | None
    split: str = ""

    def pixels(self, bands: Bands) -> tuple[np.ndarray, np.ndarray]:
        with self.image:
            return self.image.read(self.window, bands)

    def codes(self, weak: bool = False) -> np.ndarray:
        mask = (weak and self.radar) or self.mask
        assert mask
        return mask.read(self.image, self.window)

    def labels(self, legend: Legend, seen: np.ndarray, weak: bool = False) -> np.ndarray:
        return np.where(seen, legend.positions(self.codes(weak)), np.uint8(UNLABELLED))


def stamp(values: np.ndarray) -> str:
    """A mark of a piece's pixels, by which `evaluate` knows those that a model was trained on."""
    return hashlib.sha256(np.ascontiguousarray(values[::7, ::7]).data).hexdigest()[:12]


def _key(path: Path, folders: Sequence[str]) -> tuple[str, ...] | None:
    """A file's path without the folder, or the word in its name, that gives its role. None if it has no such role."""
    *parts, stem = (part.casefold() for part in (*path.parent.parts, path.stem))
    role = "|".join(re.escape(name.casefold()) for name in folders)
    for position in reversed(range(len(parts))):
        if folders and (found := re.fullmatch(rf"(?:(.*)[_ -])?(?:{role})(?:[_ -](.*))?", parts[position])):
            return (*parts[:position], *filter(None, found.groups()), *parts[position + 1 :], _bare(stem))
    return (*parts, _bare(stem)) if folders and re.search(rf"(^|[_ -])({role})$|^({role})[_ -]", stem) else None


def _unfiled(path: Path) -> tuple[str, ...]:
    """The key that a mask has if it lies beside this image."""
    return *(part.casefold() for part in path.parent.parts), _bare(path.stem.casefold())


def _bare(stem: str) -> str:
    return re.sub(rf"(^|[_ -]){_ROLE}$|^{_ROLE}[_ -]?", "", stem)


def _pairs(data: Path, layout: Layout) -> list[tuple[Path, Path | None, Path | None]]:
    """Each image with its mask and its radar image."""
    if not data.is_dir():
        raise S2btError(f"{data} is not a folder. Give one with images/ and masks/ in it, at any depth.")
    given = [Path(name) for name in layout.masks if Path(name).suffix.lower() in (*_MASK_FILES, ".json", ".csv")]
    files = [path for path in walk(data) if path.suffix.lower() in _MASK_FILES]
    files = [path.relative_to(data) for path in files if not any(path.resolve() == each.resolve() for each in given)]
    masks, radars = ({k: p for p in files if (k := _key(p, names))} for names in (layout.masks, layout.radar))
    taken = {*masks.values(), *radars.values()}
    others = [
        p for p in files if p.suffix.lower() in RASTERS + PICTURES and p not in taken and not _key(p, layout.masks)
    ]
    filed = [path for path in others if _key(path.with_stem("x"), layout.images)]
    if not (images := filed or others):
        raise S2btError(f"{data} has no images. Put them in folders called images, or name theirs with --images.")
    if not filed and len(folders := {path.parent.name for path in images} - {"", *_SPLITS}) > 1 and masks:
        raise S2btError(f"Several folders in {data} may hold the images: {listing(sorted(folders))}. Give --images.")
    keys = [
        _key(p, layout.images if filed else [p.parent.name] * (p.parent.name not in ("", *_SPLITS))) or _unfiled(p)
        for p in images
    ]
    masks |= {key: masks.pop(_unfiled(p)) for p, key in zip(images, keys, strict=True) if _unfiled(p) in masks}
    shared = {key[:-1]: path for key, path in masks.items() if key not in keys}
    alone = collections.Counter(key[:-1] for key in masks)
    vectors = [path for path in files if path.suffix.lower() in VECTORS]

    def mask_of(key: tuple[str, ...]) -> Path | None:
        """Its own, or else the only one in its folder or in one above."""
        above = (shared[key[:n]] for n in reversed(range(len(key))) if key[:n] in shared and alone[key[:n]] == 1)
        found = masks.get(key) or next(above, None) or (vectors[0] if len(vectors) == 1 and not masks else None)
        return (given[0] if given[0].exists() else data / given[0]) if given else found and data / found

    return [
        (path, mask_of(key), data / radars[key] if key in radars else None)
        for path, key in zip(images, keys, strict=True)
    ]


def _windows(grid: Grid, side: int) -> list[Grid]:
    rows, columns = (np.linspace(0, length, -(-length // side) + 1).astype(int).tolist() for length in grid.shape)
    return [
        grid.window(top, left, bottom - top, right - left)
        for top, bottom in itertools.pairwise(rows)
        for left, right in itertools.pairwise(columns)
    ]


def find_pieces(
    data: PathLike, layout: Layout, tables: RegionHints, open_image: Callable[[Source], Image], side: int = 0
) -> tuple[list[Piece], int]:
    """The pieces, in the splits that their folders name, and their longest side. One place is cut in at least four."""
    data, pairs = Path(data), _pairs(Path(data), layout)

    @functools.cache
    def open_mask(path: Path) -> Mask:
        return RasterMask(path) if path.suffix.lower() in RASTERS + PICTURES else PolygonMask(path, tables)

    whole, problems = [], []
    sharing = collections.Counter(mask for _, mask, _ in pairs)
    for path, mask_path, radar_path in progress.bar(pairs, "Opening", unit="image"):
        with open_image(source_of(data / path)) as image:
            mask, radar = mask_path and open_mask(mask_path), radar_path and RadarMask(radar_path)
        borrowed = mask_path and (
            sharing[mask_path] > 1 or _bare(mask_path.stem.casefold()) not in ("", _bare(path.stem.casefold()))
        )
        if borrowed and isinstance(mask, RasterMask) and not (mask.raster.grid.crs and image.grid.crs):
            mask = None
        split = next(
            (_SPLITS[w] for part in path.parent.parts for w in re.split(r"[_ -]", part.lower()) if w in _SPLITS), ""
        )
        whole.append(Piece(path.as_posix(), image, image.grid, mask, radar, split))
    for piece in whole:
        causes = [each.mismatch(piece.image) for each in (piece.mask, piece.radar) if each]
        # Polygons that serve many images need not reach every one.
        spared = isinstance(piece.mask, PolygonMask) and piece.image.grid.crs and sharing[piece.mask.path] > 1
        problems.append((f"{piece.image} has no mask" if not causes else "".join(causes[:1]) or causes[-1], spared))
    if faults := [cause for cause, spared in problems if cause and (not spared or all(c for c, _ in problems))]:
        raise S2btError("Each image needs a mask of its name that fits it:\n  " + listing(faults, 10, "\n  "))
    polygons = [piece.mask for piece in whole if isinstance(piece.mask, PolygonMask)]
    one_class = len({code for mask in polygons for code in mask.codes}) == 1
    for mask in polygons if layout.outside == "background" or (layout.outside == "auto" and one_class) else ():
        mask.outside = 0
    first = whole[0].window
    one_place = (
        not any(p.split for p in whole) and layout.holdout != ("none",) and all(p.window == first for p in whole)
    )
    side = side or (min(PIECE, -(-max(first.shape) // 2)) if one_place and (first.crs or len(whole) == 1) else PIECE)
    pieces = []
    for piece in whole:
        windows = _windows(piece.window, side)
        for window in windows:
            corner = ":{}:{}".format(*window.origin_in(piece.window)) * (len(windows) > 1)
            pieces.append(replace(piece, key=piece.key + corner, window=window))
    return pieces, side


def _held_out(pieces: Sequence[Piece], names: Sequence[str]) -> set[str]:
    if names:
        wanted = {name.casefold().strip("/") for name in names}
        parts = [{*Path(key := p.key.casefold()).parts, Path(key).stem, key} & wanted for p in pieces]
        if unknown := wanted.difference(*parts):
            raise S2btError(f"--holdout={listing(sorted(unknown))} names no folder or image of the data.")
        return {piece.key for piece, found in zip(pieces, parts, strict=True) if found}
    places = collections.defaultdict(list)
    several = len({Path(piece.key).parent for piece in pieces}) > 2
    for piece in pieces:
        places[str(Path(piece.key).parent) if several else piece.key].append(piece)
    held: set[str] = set()
    for name in sorted(
        places,
        key=lambda name: (sum(np.prod(p.window.shape) for p in places[name]), hashlib.sha256(name.encode()).digest()),
    )[:-1]:
        if len(held) < HELD_SHARE * len(pieces):
            held |= {piece.key for piece in places[name]}
    return held


def split_pieces(pieces: Sequence[Piece], holdout: Sequence[str]) -> list[Piece]:
    """Puts each piece in a split. One that overlaps a piece held out here is not trained on: its split is empty."""
    if tuple(holdout) == ("none",):
        return [replace(piece, split="train") for piece in pieces]
    if not holdout and any(piece.split in ("val", "test") for piece in pieces):
        return [replace(piece, split=piece.split or "train") for piece in pieces]
    held = _held_out(pieces, holdout)
    outlines = {piece.key: piece.window.outline() for piece in pieces if piece.window.crs}
    away = shapely.union_all([outlines[key] for key in held if key in outlines])
    split = []
    for piece in pieces:
        share = outlines[piece.key].intersection(away).area / outlines[piece.key].area if piece.key in outlines else 0
        own = piece.split if piece.split == "test" else "train"
        split.append(replace(piece, split="val" if piece.key in held or share > 0.9 else own if share < 0.01 else ""))
    if not holdout and not any(piece.split == "train" for piece in split):
        log.warning("The images all overlap, so none is held out.")
        return split_pieces(pieces, ["none"])
    return split
