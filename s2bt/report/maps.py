"""A classifier's map of each scene, as a GeoTIFF, GeoJSON and a picture."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import shapely
from matplotlib import colormaps
from rasterio import features
from scipy import ndimage

from s2bt import progress, storage
from s2bt.errors import S2btError
from s2bt.imagery.discover import find_sources
from s2bt.imagery.pictures import overview
from s2bt.imagery.scene import Scene
from s2bt.imagery.source import Hints, Source
from s2bt.imagery.write import feature, file_names, write_cog, write_geojson
from s2bt.inference.classify import ScoreMap, Scorer
from s2bt.inference.options import Serving
from s2bt.labels.hints import TableHints
from s2bt.labels.sites import area_of
from s2bt.models.folder import Model
from s2bt.report import panels
from s2bt.report.overlays import tinted


def _classes(found: ScoreMap) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's class, -1 where unobserved, and its score."""
    best = found.scores.max(axis=0)
    classes = (best >= 0.5).astype(int) if len(found.scores) == 1 else found.scores.argmax(axis=0)
    return np.where(np.isnan(best), -1, classes), best


def _patches(found: ScoreMap, scene: Scene) -> Iterator[str]:
    """Touching cells of one class, with their mean score. Of two classes, only the second."""
    classes, scores = _classes(found)
    for number in [1] if len(found.scores) == 1 else range(len(found.classes)):
        patches, count = ndimage.label(classes == number)
        means = ndimage.mean(scores, patches, np.arange(1, count + 1))
        for shape, patch in features.shapes(patches, patches > 0):
            properties = {"scene": scene.name, "date": scene.day or None, "class": found.classes[number]}
            outline = found.grid.to_lonlat(shapely.geometry.shape(shape))
            yield feature(outline, properties | {"score": round(float(means[int(patch) - 1]), 4)})


def _draw(path: Path, found: ScoreMap, scene: Scene) -> None:
    picture, (classes, scores) = overview(scene, found.grid.coarsened(10 / found.grid.transform.a)), _classes(found)
    if len(found.scores) == 1:
        layer, colours = np.rint(scores * 254), colormaps["viridis"](np.linspace(0, 1, 255), bytes=True)[:, :3]
        keys = [(f"score of '{found.classes[1]}', from 0 to 1", colours)]
    else:
        count = max(10, len(found.classes))
        colours = colormaps["tab10" if count == 10 else "turbo"].resampled(count)(range(count), bytes=True)[:, :3]
        shown = np.unique(classes[classes >= 0])  # Numbered afresh, so that they fit in a byte.
        layer, colours = np.searchsorted(shown, classes), colours[shown[:255]]
        keys = [(found.classes[number], colour) for number, colour in zip(shown, colours, strict=False)]
    layer = np.where(classes < 0, 255, layer).clip(max=255).astype(np.uint8)
    title = scene.name if scene.day in scene.name else f"{scene.name}, {scene.day}"
    panels.draw(path, [picture, tinted(picture, layer, colours)], title, keys)


def classify_scenes(
    model: storage.PathLike | Model | None,
    scenes: Sequence[storage.PathLike],
    out: storage.PathLike,
    hints: Hints = Hints(),
    sites: storage.PathLike | None = None,
    table_hints: TableHints = TableHints(),
    cell: int = 0,
    serving: Serving = Serving(),
) -> list[Path]:
    """Writes `<scene>.tif`, `.geojson` and `.png` for each scene, inside `sites` if given. Returns the GeoTIFFs."""
    sources = find_sources(scenes)
    area = area_of(sites, hints=table_hints)
    scorer = Scorer(model, cell, serving)
    stems = file_names(source.name for source in sources)

    def mapped(source: Source) -> tuple[Scene, ScoreMap]:
        with Scene(source, hints) as scene:
            if area is not None and not scene.grid.touches(area):
                raise S2btError(f"No site of {sites} is in {scene}. Leave that scene out, or check the outlines.")
            return scene, scorer.map(scene, area)

    with storage.output_folder(out, "scores") as output:
        results = progress.ahead(map(mapped, progress.bar(sources, "Scenes", unit="scene")))
        for (scene, found), stem in zip(results, stems, strict=True):
            names, tags = found.classes[-len(found.scores) :], {"SCENE": scene.name, "DATE": scene.day}
            write_cog(output.path(f"{stem}.tif"), found.scores, found.grid, names, tags)
            write_geojson(output.path(f"{stem}.geojson"), _patches(found, scene))
            with scene:
                _draw(output.path(f"{stem}.png"), found, scene)
        output.commit({"classes": scorer.head.classes, "cell_m": 10 * scorer.cell}, keep=("",))
    return [Path(out, f"{stem}.tif") for stem in stems]
