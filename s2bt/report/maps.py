"""A classifier's map of each scene, as a GeoTIFF, GeoJSON and a picture."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import shapely
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from rasterio import features
from scipy import ndimage

from s2bt import storage
from s2bt.errors import S2btError
from s2bt.imagery.discover import find_sources
from s2bt.imagery.pictures import overview
from s2bt.imagery.scene import Scene
from s2bt.imagery.source import Hints
from s2bt.imagery.write import feature, file_names, write_cog, write_geojson
from s2bt.inference.classify import ScoreMap, Scorer
from s2bt.inference.options import Serving
from s2bt.labels.hints import TableHints
from s2bt.labels.sites import area_of
from s2bt.models.folder import Model
from s2bt.report.charts import literal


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
    height, width = found.grid.shape
    figure = Figure((13, float(np.clip(6 * height / width, 2.5, 9)) + 0.6), layout="constrained")
    figure.suptitle(literal(scene.name if scene.day in scene.name else f"{scene.name}, {scene.day}"))
    left, right = figure.subplots(1, 2)
    left.imshow(picture, extent=(0, width, height, 0))
    right.imshow(picture.mean(axis=-1), cmap="gray", vmin=0, vmax=255, extent=(0, width, height, 0))
    layer = {"extent": (0, width, height, 0), "alpha": 0.8, "interpolation": "nearest"}
    if len(found.scores) == 1:
        shown = right.imshow(scores, vmin=0, vmax=1, cmap="viridis", **layer)
        figure.colorbar(shown, shrink=0.7, label=literal(f"score of '{found.classes[1]}'"))
    else:
        colours = colormaps["tab10" if len(found.classes) <= 10 else "turbo"].resampled(max(10, len(found.classes)))
        right.imshow(np.ma.masked_less(classes, 0), cmap=colours, vmin=-0.5, vmax=colours.N - 0.5, **layer)
        handles = [
            Patch(color=colours(i), label=literal(name)) for i, name in enumerate(found.classes) if (classes == i).any()
        ]
        figure.legend(handles=handles, loc="outside right center", frameon=False)
    left.set_axis_off()
    right.set_axis_off()
    figure.savefig(path, dpi=110)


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
    with storage.output_folder(out, "scores") as output:
        for source, stem in zip(sources, stems, strict=True):
            with Scene(source, hints) as scene:
                if area is not None and not scene.grid.touches(area):
                    raise S2btError(f"No site of {sites} is in {scene}. Leave that scene out, or check the outlines.")
                found = scorer.map(scene, area)
                names = found.classes[-len(found.scores) :]
                write_cog(
                    output.path(f"{stem}.tif"),
                    found.scores,
                    found.grid,
                    names,
                    {"SCENE": scene.name, "DATE": scene.day},
                )
                write_geojson(output.path(f"{stem}.geojson"), _patches(found, scene))
                _draw(output.path(f"{stem}.png"), found, scene)
        output.commit({"classes": scorer.head.classes, "cell_m": 10 * scorer.cell}, keep=("",))
    return [Path(out, f"{stem}.tif") for stem in stems]
