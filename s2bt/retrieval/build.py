"""Making an index, and adding to it. Each input is committed on its own, so a stopped run loses little."""

import functools
import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from s2bt import progress, storage
from s2bt.bands import Bands
from s2bt.cluster import Cluster, connect
from s2bt.errors import S2btError
from s2bt.grid import CHIP
from s2bt.imagery.chips import all_small, chip_grid
from s2bt.imagery.images import find_inputs, read_image
from s2bt.imagery.scene import Scene, closed_scene
from s2bt.imagery.source import Hints
from s2bt.inference.forward import Forwards
from s2bt.models.folder import Model, load_model, stage_model
from s2bt.retrieval import segment
from s2bt.retrieval.nearest import SPACE, stage_search
from s2bt.retrieval.store import ENDS, Store, segment_file

SEGMENT_IMAGES = 10_000
OVERLAP_UP_TO = 16e6  # Pixels of a scene small enough for chips that overlap by half.
_BOOKKEEPING = ("kind", "format", "s2bt", "files")
log = logging.getLogger(__name__)


class Writer:
    def __init__(self, output: storage.Output, fields: storage.Manifest, cluster: Cluster = Cluster()) -> None:
        self.output, self.fields, self.cluster = output, fields, cluster

    @property
    def store(self) -> Store:
        return Store(self.output.folder, self.fields)

    def add(
        self, found: segment.Segment | None, about: dict[str, Any], replaces: list[list[int]], **columns: Any
    ) -> None:
        if found is None:
            log.warning("%s has no clear chip to index.", about["name"])
            return

        def path(part: str) -> Path:
            return self.output.path(segment_file(len(self.fields["segments"]), part))

        np.save(path("vectors.npy"), found.vectors)
        np.save(path("cells.npy"), found.cells)
        for part, pictures in found.pictures.items():
            path(part).write_bytes(b"".join(pictures))
            columns[ENDS[part]] = np.cumsum([len(picture) for picture in pictures])
        storage.save_arrays(path("rows.npz"), **{"ids": found.ids, "centres": found.centres} | columns)
        self.fields["segments"].append(about | {"count": len(found.ids)})
        self.fields["removed"] += replaces
        self.output.commit(self.fields, keep=("",))

    def refresh(self) -> None:
        if self.fields["search_rows"] < len(self.store):
            trees = stage_search(self.store, self.output)
            self.fields.pop("scann_rows", None)
            self.fields |= {"search_rows": len(self.store), "trees": trees}
            kept = [
                f"{name}/"
                for name, *_ in trees
                if not self.output.current(name).is_relative_to(self.output.folder / storage.STAGING)
            ]
            self.output.commit(self.fields, keep=("segments/", "weights", SPACE, *kept))

    def add_images(self, paths: Sequence[Path], forwards: Forwards, hints: Hints) -> None:
        """An image is known by its place on disk, and is embedded again when its bytes change."""
        store = self.store
        known: dict[str, tuple[str, int]] = {}
        for number in (n for n, about in enumerate(store.segments) if "stamp" not in about):
            rows = store.rows(number)
            known |= {
                key: (stamp, int(store.starts[number]) + i)
                for i, (key, stamp) in enumerate(zip(rows["keys"], rows["stamps"], strict=True))
            }
        files = {str(path.resolve()): (path, hashlib.sha256(path.read_bytes()).hexdigest()[:16]) for path in paths}
        new = [key for key, (_, stamp) in files.items() if known.get(key, ("",))[0] != stamp]
        parts = [new[start : start + SEGMENT_IMAGES] for start in range(0, len(new), SEGMENT_IMAGES)]
        work = functools.partial(segment.of_images, forwards, store.bands, hints)
        places = ([str(files[key][0].absolute()) for key in keys] for keys in parts)
        for keys, found in zip(parts, self.cluster.map(work, places), strict=True):
            stale = [[known[key][1], known[key][1] + 1] for key in keys if key in known]
            ids, stamps = [str(files[key][0]) for key in keys], [files[key][1] for key in keys]
            self.add(found, {"name": "images", "date": ""}, stale, ids=ids, keys=keys, stamps=stamps)

    def _current(self, key: str) -> dict[str, list[int]]:
        """The rows of each scene that has not been replaced, by its `stamp` or its `source`."""
        store, removed = self.store, {start for start, _ in self.fields["removed"]}
        spans = ((about, store.starts[n : n + 2].tolist()) for n, about in enumerate(store.segments))
        return {about[key]: span for about, span in spans if key in about and span[0] not in removed}

    def add_scenes(self, scenes: Sequence[Scene], forwards: Forwards, stride: int) -> None:
        """A scene is known by its pixels, so a moved one is not added twice, and a changed one replaces its date."""
        known, new = set(self._current("stamp")), []
        for scene in scenes:
            with scene:
                about = _about(scene, stride)
            if about["stamp"] not in known:
                known.add(about["stamp"])
                new.append((scene, about))
        work = functools.partial(segment.of_scene, forwards, self.store.bands)
        results = self.cluster.map(work, ((scene, about["stride"]) for scene, about in new), all_small(scenes))
        for (_, about), found in zip(progress.bar(new, "Scenes", unit="scene"), results, strict=True):
            stale = self._current("source").get(about["source"])
            self.add(found, about, [stale] if stale else [])


def empty_index(model: Model, bands: Bands, output: storage.Output) -> storage.Manifest:
    """Stages the encoder, and returns the manifest's fields."""
    fields = {"bands": bands, "identity": model.identity, "segments": [], "removed": [], "search_rows": 0, "trees": []}
    return stage_model(model, output) | fields


def _about(scene: Scene, stride: int) -> dict[str, Any]:
    grid, rule = chip_grid(scene), scene.radiometry
    stride = stride or (CHIP // 2 if grid.height * grid.width <= OVERLAP_UP_TO else CHIP)
    digest = hashlib.sha256(
        repr((scene.day, tuple(grid.transform), stride, rule.scale, rule.offset, scene.hints.clouds)).encode()
    )
    digest.update(scene.stored_sample(scene.bands[0]).tobytes())
    return {
        "name": scene.name,
        "date": scene.day,
        "source": hashlib.sha256(f"{scene} {scene.day}".encode()).hexdigest()[:16],
        "stamp": digest.hexdigest()[:16],
        "stride": stride,
        "crs": grid.crs.to_string(),
        "transform": list(grid.transform)[:6],
    }


def _shared_bands(model: Model, images: Sequence[Path], scenes: Sequence[Scene], hints: Hints) -> Bands:
    samples = {(path.parent, path.suffix): path for path in images}.values()
    usable = [model.input_bands(read_image(str(path), hints)[1], path) for path in samples]
    usable += [model.input_bands(scene.bands, scene) for scene in scenes]
    return tuple(band for band in usable[0] if all(band in each for each in usable))


def build_index(
    locations: Sequence[storage.PathLike],
    out: storage.PathLike,
    encoder: storage.PathLike | Model | None = None,
    hints: Hints = Hints(),
    stride: int = 0,
    scheduler: str = "",
) -> Store:
    """Adds scenes and images to the index at `out`, which keeps the encoder and the bands that it was made with."""
    images, sources = find_inputs(locations)
    scenes = [closed_scene(source, hints) for source in sources]
    with storage.output_folder(out, "index") as output, connect(scheduler) as cluster:
        if output.previous:
            store = Store(out)
            store.require(encoder)
            model = store.encoder()
            fields = {key: value for key, value in output.previous.items() if key not in _BOOKKEEPING}
        else:
            model = load_model(encoder).without_head()
            fields = empty_index(model, _shared_bands(model, images, scenes, hints), output)
        writer, forwards = Writer(output, fields, cluster), Forwards(model)
        try:
            writer.add_images(images, forwards, hints)
            writer.add_scenes(scenes, forwards, stride)
        except S2btError:
            if output.previous:
                writer.refresh()  # What was added before the bad input can be searched.
            raise
        writer.refresh()
        if not fields["segments"]:
            raise S2btError("No chip is clear enough to index. Give --noclouds to take cloudy ones too.")
    return Store(out)
