"""Making an index, and adding to it. Each input is committed on its own, so a stopped run loses little."""

import hashlib
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from s2bt import storage
from s2bt.bands import Bands
from s2bt.errors import S2btError
from s2bt.grid import CHIP
from s2bt.imagery.chips import chip_grid
from s2bt.imagery.images import find_inputs, read_image
from s2bt.imagery.pictures import jpeg, render
from s2bt.imagery.scene import Scene
from s2bt.imagery.source import Hints
from s2bt.inference.embed import Embedded, embed_images, embed_scene
from s2bt.inference.forward import Forwards
from s2bt.models.folder import Model, load_model, read_model, stage_model
from s2bt.retrieval.nearest import stage_search
from s2bt.retrieval.store import Store, segment_file

SEGMENT_IMAGES = 25_000
OVERLAP_UP_TO = 16e6  # Pixels of a scene small enough for chips that overlap by half.
_BOOKKEEPING = ("kind", "format", "s2bt", "files")
log = logging.getLogger(__name__)


class _Writer:
    def __init__(self, output: storage.Output, fields: storage.Manifest) -> None:
        self.output, self.fields = output, fields

    @property
    def store(self) -> Store:
        return Store(self.output.folder, self.fields)

    def add(
        self, batches: Iterable[Embedded], about: dict[str, Any], replaces: list[list[int]], **columns: Any
    ) -> None:
        number = len(self.fields["segments"])
        ids, vectors, centres, jpegs = [], [], [], []
        for batch in batches:
            ids += batch.ids
            vectors.append(batch.vectors.astype(np.float16))
            centres.append(batch.centres)
            jpegs += [jpeg(picture, 80) for picture in render(batch.chips, batch.bands)]
        if not ids:
            log.warning("%s has no clear chip to index.", about["name"])
            return
        np.save(self.output.path(segment_file(number, "vectors.npy")), np.concatenate(vectors))
        ends = np.cumsum([len(picture) for picture in jpegs])
        storage.save_arrays(
            self.output.path(segment_file(number, "rows.npz")),
            ids=ids,
            centres=np.concatenate(centres),
            ends=ends,
            **columns,
        )
        self.output.path(segment_file(number, "jpegs")).write_bytes(b"".join(jpegs))
        self.fields["segments"].append(about | {"count": len(ids)})
        self.fields["removed"] += replaces
        self.output.commit(self.fields, keep=("",))
        self.refresh()

    def refresh(self) -> None:
        if self.fields["search_rows"] < len(self.store):
            held = stage_search(self.store, self.output)
            self.fields |= {"search_rows": len(self.store)} | ({} if held is None else {"scann_rows": held})
            self.output.commit(self.fields, keep=("",) if held is None else ("segments/", "weights"))

    def add_images(self, paths: Sequence[Path], forwards: Forwards, hints: Hints) -> None:
        """An image is known by its place on disk, and is embedded again when its bytes change."""
        store = self.store
        known: dict[str, tuple[str, int]] = {}
        for number in (n for n, segment in enumerate(store.segments) if "stamp" not in segment):
            rows = store.rows(number)
            known |= {
                key: (stamp, int(store.starts[number]) + i)
                for i, (key, stamp) in enumerate(zip(rows["keys"], rows["stamps"], strict=True))
            }
        files = {str(path.resolve()): (path, hashlib.sha256(path.read_bytes()).hexdigest()[:16]) for path in paths}
        new = [key for key, (_, stamp) in files.items() if known.get(key, ("",))[0] != stamp]
        for start in range(0, len(new), SEGMENT_IMAGES):
            keys = new[start : start + SEGMENT_IMAGES]
            batches = embed_images([files[key][0] for key in keys], forwards, hints, store.bands)
            stale = [[known[key][1], known[key][1] + 1] for key in keys if key in known]
            self.add(batches, {"name": "images", "date": ""}, stale, keys=keys, stamps=[files[key][1] for key in keys])

    def add_scene(self, scene: Scene, forwards: Forwards, stride: int) -> None:
        """A scene is known by its pixels, so a moved one is not added twice, and a changed one replaces its date."""
        store, grid = self.store, chip_grid(scene)
        stride = stride or (CHIP // 2 if grid.height * grid.width <= OVERLAP_UP_TO else CHIP)
        rule = scene.radiometry
        digest = hashlib.sha256(
            repr((scene.day, tuple(grid.transform), stride, rule.scale, rule.offset, scene.hints.clouds)).encode()
        )
        digest.update(scene.stored_sample(scene.bands[0]).tobytes())
        source = hashlib.sha256(f"{scene} {scene.day}".encode()).hexdigest()[:16]
        about = {"name": scene.name, "date": scene.day, "source": source, "stamp": digest.hexdigest()[:16]}
        current = [(n, segment) for n, segment in enumerate(store.segments) if store.alive[store.starts[n]]]
        if not any(segment.get("stamp") == about["stamp"] for _, segment in current):
            stale = [
                store.starts[n : n + 2].tolist() for n, segment in current if segment.get("source") == about["source"]
            ]
            self.add(embed_scene(scene, forwards, stride, store.bands), about, stale)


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
) -> Store:
    """Adds scenes and images to the index at `out`, which keeps the encoder and the bands that it was made with."""
    images, sources = find_inputs(locations)
    scenes = []
    for source in sources:
        with Scene(source, hints) as scene:
            scenes.append(scene)
    with storage.output_folder(out, "index") as output:
        if output.previous:
            model = read_model(output.folder, storage.read_manifest(out, "index"))
            if encoder and load_model(encoder).without_head().identity != model.identity:
                raise S2btError(f"{out} was made with another encoder. Leave out --encoder, or use a new --out.")
            fields = {key: value for key, value in output.previous.items() if key not in _BOOKKEEPING}
        else:
            model = load_model(encoder).without_head()
            fields = stage_model(model, output) | {"bands": _shared_bands(model, images, scenes, hints)}
            fields |= {"segments": [], "removed": [], "search_rows": 0, "scann_rows": 0}
        writer, forwards = _Writer(output, fields), Forwards(model)
        writer.refresh()
        writer.add_images(images, forwards, hints)
        for scene in scenes:
            with scene:
                writer.add_scene(scene, forwards, stride)
        if not fields["segments"]:
            raise S2btError("No chip is clear enough to index. Give --noclouds to take cloudy ones too.")
    return Store(out)
