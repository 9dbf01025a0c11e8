"""Which files of a data folder are images, and which mask goes with each."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path

from s2bt.errors import S2btError, listing
from s2bt.imagery.discover import PICTURES, RASTERS, walk
from s2bt.labels.table import VECTORS
from s2bt.segmentation.options import Layout

_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation", "dev"), "val")
_MASK_FILES = (*RASTERS, *PICTURES, *(suffix for suffix in VECTORS if suffix != ".json"))
_ROLE = r"(masks?|labels?|gt|seg|images?|img|sat)"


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


def find_pairs(data: Path, layout: Layout) -> list[tuple[Path, Path | None, Path | None]]:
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


def same_name(mask: Path, image: Path) -> bool:
    return _bare(mask.stem.casefold()) in ("", _bare(image.stem.casefold()))


def split_of(path: Path) -> str:
    """The split that a file's folders name, or empty."""
    words = (word for part in path.parent.parts for word in re.split(r"[_ -]", part.lower()))
    return next((_SPLITS[word] for word in words if word in _SPLITS), "")
