"""A classifier's scores: a map of a scene, or a score for each row of a table."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from s2bt import storage
from s2bt.bands import Bands, require
from s2bt.errors import S2btError, listing
from s2bt.grid import CELL, CHIP, Grid
from s2bt.imagery.catalog import Catalog
from s2bt.imagery.chips import Cutter, chip_grid
from s2bt.imagery.scene import Scene
from s2bt.imagery.source import Hints
from s2bt.imagery.write import write_csv
from s2bt.inference.forward import BATCH, Forwards
from s2bt.inference.options import Serving
from s2bt.inference.served import Served
from s2bt.labels.hints import RegionHints
from s2bt.labels.matching import locate, region_chips
from s2bt.labels.table import VECTORS, Table, read_table
from s2bt.models.folder import Model, load_classifier

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScoreMap:
    scores: np.ndarray  # (outputs, rows, columns), NaN where nothing was observed.
    grid: Grid
    classes: tuple[str, ...]


def usual_cell(model: Model) -> int:
    return CELL if model.head and model.head.region and model.made_from["places"] else CHIP


class Scorer:
    """A classifier, here or in TF Serving, ready to score scenes and regions."""

    def __init__(self, model: storage.PathLike | Model | None, cell: int = 0, serving: Serving = Serving()) -> None:
        self._served = Served(serving) if serving.server else None
        if self._served:
            self.head, self.identity, usual = self._served.head, self._served.identity, self._served.cell
            own = load_classifier(model)[0] if model else None
            if own and own.head and own.identity != self.identity:
                theirs, ours = (f"{', '.join(head.bands)}; {', '.join(head.classes)}" for head in (self.head, own.head))
                raise S2btError(
                    f"The served model ({theirs}) is not --model ({ours}). Export that one, or leave out --model."
                )
        else:
            loaded, self.head = load_classifier(model)
            self._forwards, self.identity, usual = Forwards(loaded), loaded.identity, usual_cell(loaded)
        self.cell = cell or usual
        if CHIP % self.cell or self.cell < 4 or (not self.head.region and self.cell != CHIP):
            raise S2btError(f"--cell={cell} does not suit this model. Give {'4, 8, 16, 32 or ' * self.head.region}64.")

    def bands_of(self, scene: Scene) -> Bands:
        require(scene.bands, self.head.bands, scene, "The classifier")
        return self.head.bands

    def forward(self, chips: np.ndarray, regions: np.ndarray) -> np.ndarray:
        return (self._served or self._forwards(self.head.bands, "the model"))(chips, regions)

    def map(self, scene: Scene, area: Any = None) -> ScoreMap:
        """Scores each cell as a region of its chip. `area`, in lon/lat, limits the map."""
        bands, across = self.bands_of(scene), CHIP // self.cell
        grid = chip_grid(scene).coarsened(self.cell)
        scores = np.full((self.head.outputs, grid.height + across, grid.width + across), np.nan, np.float32)
        numbers = np.arange(across**2).reshape(across, across).repeat(self.cell, 0).repeat(self.cell, 1)
        cells = (numbers[None, ..., None] == np.arange(across**2)).astype(np.float32)
        for block in Cutter(scene, bands, least=0, overhang=True, area=area):
            found = np.empty((len(block.values), across**2, self.head.outputs), np.float32)
            full = block.observed.all(axis=(1, 2))
            if full.any():
                found[full] = self.forward(block.values if full.all() else block.values[full], cells)
            for some in np.array_split(np.flatnonzero(~full), 1 + len(found) // BATCH):
                if len(some):
                    found[some] = self.forward(block.values[some], cells * block.observed[some, ..., None])
            seen = block.observed.reshape(-1, across, self.cell, across, self.cell).mean(axis=(2, 4)) >= 0.25
            found = np.where(seen[..., None], found.reshape(*seen.shape, -1), np.nan)
            for (row, column), chip in zip(block.corners // self.cell, found, strict=True):
                scores[:, row : row + across, column : column + across] = np.moveaxis(chip, -1, 0)
        return ScoreMap(scores[:, : grid.height, : grid.width], grid, self.head.classes)

    def regions(self, chips: Sequence[np.ndarray], masks: Sequence[np.ndarray]) -> np.ndarray:
        """(N, outputs) for chips of the model's bands."""
        return self.forward(np.stack(chips), np.stack(masks)[..., None])[:, 0]


def classify_regions(
    model: storage.PathLike | Model | None,
    rois: storage.PathLike,
    scenes: Sequence[storage.PathLike] = (),
    out: storage.PathLike | None = None,
    hints: Hints = Hints(),
    table_hints: RegionHints = RegionHints(),
    catalog: Catalog = Catalog(),
    serving: Serving = Serving(),
) -> np.ndarray:
    """Each row's probabilities, NaN under cloud. `out` gets the rows with `score` and, past two classes, the class."""
    table = read_table(rois, table_hints)
    regions, matches = locate(table, scenes, hints, table_hints, catalog)
    scorer = Scorer(model, serving=serving)
    for scene in {scene for candidates in matches for scene in candidates}:
        scorer.bands_of(scene)
    scores = np.full((len(regions), scorer.head.outputs), np.nan, np.float32)
    cuts = (
        (at, pixels.chip(), mask)
        for at, _, pixels, mask, clear in region_chips(table, regions, matches, scorer.head.bands)
        if clear
    )
    while batch := list(itertools.islice(cuts, BATCH)):
        positions, chips, masks = zip(*batch, strict=True)
        scores[list(positions)] = scorer.regions(chips, masks)
    if clouded := [region.number for region, score in zip(regions, scores, strict=True) if np.isnan(score[0])]:
        log.warning("No score, since they are under cloud: rows %s. --noclouds scores them too.", listing(clouded, 30))
    if out:
        _write_scores(out, table, scores, scorer.head.classes)
    return scores


def _write_scores(out: storage.PathLike, table: Table, scores: np.ndarray, classes: Sequence[str]) -> None:
    if Path(out).exists() and Path(out).samefile(table.path):
        raise S2btError(f"--out would replace the table {table.path}. Give another name.")
    added = ["score", "predicted_class"][: 1 + (len(classes) > 2)]
    header = [f"earlier_{name}" if name in added else name for name in table.header]
    vector = table.path.suffix.lower() in VECTORS
    rows = []
    for row, found in zip(table.rows, scores, strict=True):
        cells = ["", ""] if np.isnan(found[0]) else [f"{found.max():.4f}", classes[found.argmax()]]
        rows.append([*row.cells, *[shapely.to_wkt(row.geometry, 7)] * vector, *cells[: len(added)]])
    with storage.output_file(out) as partial:
        write_csv(partial, [*header, *["geometry"] * vector, *added], rows)
