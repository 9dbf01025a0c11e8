"""EuroSAT (Helber et al. 2019) as a record set, in the standard splits of Neumann et al."""

import hashlib
import io
import itertools
import logging
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from s2bt import bands as band_names
from s2bt import progress, storage
from s2bt.errors import S2btError
from s2bt.imagery import access
from s2bt.imagery.archive import open_zip, read_member
from s2bt.imagery.discover import walk
from s2bt.imagery.images import Loaded, from_8bit, read_image
from s2bt.imagery.radiometry import ESA_SCALE
from s2bt.imagery.source import Hints
from s2bt.records.options import EuroSat
from s2bt.records.store import Example, RecordSet, write_records

CLASSES = ("AnnualCrop", "Forest", "HerbaceousVegetation", "Highway", "Industrial", "Pasture", "PermanentCrop",
           "Residential", "River", "SeaLake")  # fmt: skip
SPLITS = ("train", "val", "test")
MIRROR = "https://hf.co/datasets/torchgeo/eurosat/resolve/1ce6f1bfb56db63fd91b6ecc466ea67f2509774c"
ARCHIVE = "EuroSATallBands.zip"
SHA256 = {
    ARCHIVE: "751f070f9bffa2eed48b24ca2dd0b02959280c08837e8c9a5532a67ba611df59",
    "eurosat-train.txt": "1c1d2e855f95deee605a3d992f914d113fddbecf422ec61648057d029a37d695",
    "eurosat-val.txt": "b385741f31daa9f1250cf1e1fe03adfab394e1172e0693df40141af004f60330",
    "eurosat-test.txt": "cf37948894c12bd953930ff54ee9b7abf0b31478abb8d25fd2c6c721db74c592",
}
_NAME = re.compile(rf"({'|'.join(CLASSES)})_\d+\.(tiff?|jpe?g|png)$")
_FILES = Hints(band_names.EUROSAT, ESA_SCALE, 0)
log = logging.getLogger(__name__)


def download(name: str) -> Path:
    """A file of the mirror, cached once its checksum is right."""
    import requests

    path = storage.cache_folder("eurosat") / name
    if path.exists():
        return path
    digest = hashlib.sha256()
    try:
        with (
            storage.output_file(path) as partial,
            partial.open("wb") as file,
            access.session() as client,
            client.get(f"{MIRROR}/{name}", stream=True, timeout=access.TIMEOUT_S) as reply,
        ):
            reply.raise_for_status()
            megabytes = int(reply.headers.get("Content-Length", 0)) >> 20
            for chunk in progress.bar(reply.iter_content(1 << 20), name, megabytes or None, "MB"):
                digest.update(chunk)
                file.write(chunk)
            if digest.hexdigest() != SHA256[name]:
                raise S2btError(f"The download of {name} has the wrong checksum. Try again, or give --source.")
    except requests.RequestException as error:
        flag = "--source" if name == ARCHIVE else "--splits"
        raise S2btError(f"Cannot download {MIRROR}/{name} ({type(error).__name__}). Give a copy with {flag}.") from None
    return path


def _standard_splits(given: str, source: Path) -> dict[str, str]:
    """Each image's split, from the lists given, beside the source or on the mirror. Empty if none can be had."""
    places = [Path(given)] if given else [source, *source.absolute().parents[:2]]
    folder = next((place for place in places if (place / "eurosat-train.txt").is_file()), None)
    if given and folder is None:
        raise S2btError(f"{given} has no eurosat-train.txt. Give the folder of the split lists, or --splits=hash.")
    try:
        lists = {s: folder / f"eurosat-{s}.txt" if folder else download(f"eurosat-{s}.txt") for s in SPLITS}
    except S2btError as error:
        log.warning("%s Until then the split is 60/20/20 by file name, which is not the standard one.", error)
        return {}
    texts = {split: file.read_text("utf-8-sig") for split, file in lists.items() if file.exists()}
    return {Path(name).stem: split for split, text in texts.items() for name in text.split()}


def _split_of(stem: str, listed: dict[str, str]) -> str:
    if not listed:
        return SPLITS[max(0, hashlib.sha256(stem.encode()).digest()[0] % 5 - 2)]
    if stem not in listed:
        raise S2btError(f"{stem} is in none of the split lists. Remove it, or give --splits=hash.")
    return listed[stem]


def _one_kind(names: list[str], source: Path, rgb: bool) -> list[str]:
    names = sorted(name for name in names if _NAME.match(PurePosixPath(name).name))
    if not names:
        raise S2btError(f"{source} has no EuroSAT images, named like Forest_1.tif. Give the zip or its folder.")
    tiffs, pictures = [n for n in names if ".tif" in n[-5:]], [n for n in names if ".tif" not in n[-5:]]
    chosen = (pictures or tiffs) if rgb else (tiffs or pictures)
    return list({PurePosixPath(name).stem: name for name in chosen}.values())


def _from_files(source: Path, rgb: bool) -> Iterator[tuple[str, Loaded]]:
    if not source.exists():
        raise S2btError(f"{source} does not exist. Check the path.")
    if source.is_dir():
        for name in progress.bar(_one_kind([file.as_posix() for file in walk(source)], source, rgb), "EuroSAT"):
            yield Path(name).stem, read_image(name, _FILES)
        return
    with open_zip(source) as archive:
        for name in progress.bar(_one_kind(archive.namelist(), source, rgb), "EuroSAT"):
            inside = f"/vsizip/{{{source.absolute().as_posix()}}}/{name}"
            content = None if ".tif" in name[-5:] else io.BytesIO(read_member(archive, name, 1 << 24))
            yield Path(name).stem, read_image(inside, _FILES, content)


def _from_tfds(data_dir: str, rgb: bool) -> Iterator[tuple[str, Loaded]]:
    try:
        import tensorflow_datasets as tfds
    except ImportError:
        raise S2btError("--source=tfds needs the extra: pip install '.[tfds]' in a clone of s2bt.") from None
    dataset = tfds.load("eurosat/rgb" if rgb else "eurosat/all", split="train", data_dir=data_dir or None)
    for row in progress.bar(dataset.as_numpy_iterator(), "EuroSAT", len(dataset)):
        if rgb:
            chip: Loaded = from_8bit(row["image"]), band_names.ordered(band_names.RGB), None
        else:
            chip = row["sentinel2"] / ESA_SCALE, band_names.EUROSAT, None
        yield Path(row["filename"].decode()).stem, chip


def records_from_eurosat(out: storage.PathLike, how: EuroSat = EuroSat()) -> RecordSet:
    if how.source.partition(":")[0] == "tfds":
        source, chips = Path(), _from_tfds(how.source.partition(":")[2], how.rgb)
    else:
        source = Path(how.source) if how.source else download(ARCHIVE)
        chips = _from_files(source, how.rgb)
    first = next(chips)
    bands = band_names.ordered(band_names.RGB if how.rgb else first[1][1])
    listed = {} if how.splits == "hash" else _standard_splits(how.splits, source)

    def examples() -> Iterator[Example]:
        for stem, (chip, own, centre) in itertools.chain([first], chips):
            lon, lat = centre or (np.nan, np.nan)
            label = CLASSES.index(stem.partition("_")[0])
            yield Example(
                chip[..., band_names.positions(own, bands)],
                stem,
                label,
                None,
                _split_of(stem, listed),
                lon=lon,
                lat=lat,
            )

    made_from = {"dataset": "EuroSAT", "splits": "standard" if listed else "hash"}
    return write_records(out, examples(), bands, made_from, CLASSES)
