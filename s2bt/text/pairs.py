"""Chips paired with texts: from a list of images, or from geolocated articles joined to imagery by distance."""

import collections
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from s2bt import progress
from s2bt.bands import Bands
from s2bt.errors import S2btError
from s2bt.grid import CHIP, on_sphere
from s2bt.imagery.chips import chip_grid
from s2bt.imagery.clouds import observed_here
from s2bt.imagery.images import as_chip, find_inputs, read_image, read_whole
from s2bt.imagery.scene import Scene
from s2bt.imagery.source import Hints
from s2bt.labels.lists import Listed, read_list
from s2bt.labels.table import read_table
from s2bt.storage import PathLike
from s2bt.text.options import Pairing

NO_TEXT, NO_IMAGE, OUTSIDE, HELD_OUT = "empty texts", "missing images", "outside every scene", "not in the train split"


@dataclass(frozen=True)
class Pair:
    chips: list[np.ndarray]  # A central crop at each size.
    bands: Bands
    texts: tuple[str, ...]
    vector: Path | None = None  # In place of texts.


class Pairs:
    """Iterate once. `skipped` then counts what was left out, by cause."""

    def __init__(self, file: PathLike, scenes: Sequence[PathLike], how: Pairing, hints: Hints) -> None:
        self.file, self.scenes, self.how, self.hints = Path(file), scenes, how, hints
        self.skipped: collections.Counter[str] = collections.Counter()

    def __iter__(self) -> Iterator[Pair]:
        if self.scenes:
            return self._joined()
        if not (rows := read_list(self.file)):
            raise S2btError(f"{self.file} has no 'image' column. Add one or, for geolocated articles, give --scenes.")
        return self._listed(rows)

    def _crops(self, values: np.ndarray) -> list[np.ndarray]:
        return [as_chip(values, round(share * min(values.shape[:2])) * (share < 1)) for share in self.how.crops]

    def _listed(self, rows: list[Listed]) -> Iterator[Pair]:
        for row in progress.bar(rows, "Pairs", unit="image"):
            if row.split != "train":
                self.skipped[HELD_OUT] += 1
            elif not (row.vector.is_file() if row.vector else row.texts):
                self.skipped[NO_TEXT] += 1
            elif not row.image.is_file():
                self.skipped[NO_IMAGE] += 1
            else:
                values, bands, _ = read_whole(str(row.image), self.hints)
                yield Pair(
                    [as_chip(values, row.crop)] if row.crop else self._crops(values), bands, row.texts, row.vector
                )

    def _articles(self) -> tuple[list[str], np.ndarray]:
        """An article's text is its `text` column or, in a table without one, its title and category."""
        table = read_table(self.file)
        table.refuse({row.number: row.problem for row in table.rows if row.problem})
        body = table.column(("text", "texto", "article", "abstract", "summary", "description"))
        columns = (
            [body]
            if body is not None
            else [table.column(names) for names in (("title", "titulo", "name"), ("category",))]
        )
        if columns[0] is None:
            raise S2btError(f"{self.file} has no 'text' or 'title' column. Add one.")
        texts = [". ".join(filter(None, (row.cells[c] for c in columns if c is not None))) for row in table.rows]
        self.skipped[NO_TEXT] += texts.count("")
        places = [row.geometry.representative_point() for row, text in zip(table.rows, texts, strict=True) if text]
        return list(filter(None, texts)), np.array(places)

    def _joined(self) -> Iterator[Pair]:
        texts, places = self._articles()
        images, sources = find_inputs(self.scenes)
        used = np.zeros(len(texts), bool)
        centres = {image: centre for image in images if (centre := read_image(str(image), self.hints)[2])}
        if centres and texts:
            tree = KDTree(on_sphere(*np.array(list(centres.values())).T))
            distances, nearest = tree.query(on_sphere(*np.array([(place.x, place.y) for place in places]).T))
            used = distances <= self.how.distance
            near = collections.defaultdict(list)
            for article in np.flatnonzero(used):
                near[nearest[article]].append(texts[article])
            for number, image in enumerate(centres):
                if number in near:
                    values, bands, _ = read_whole(str(image), self.hints)
                    yield Pair(self._crops(values), bands, tuple(near[number]))
        side = round(CHIP / min(self.how.crops))  # The smallest crop is at 10 m.
        for source in sources:
            with Scene(source, self.hints) as scene:
                grid = chip_grid(scene)
                for article in sorted(np.flatnonzero(grid.holds(places)), key=lambda article: -places[article].y):
                    pixels = scene.read(grid.centred_on(places[article], side))
                    if observed_here(pixels, scene)[side // 2, side // 2]:
                        used[article] = True
                        yield Pair(self._crops(pixels.chip()), scene.bands, (texts[article],))
        self.skipped[OUTSIDE] += int((~used).sum())
