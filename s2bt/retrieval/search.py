"""Searching an index for look-alikes of a place, an image or a text."""

import datetime as dt
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from s2bt import bands as band_names
from s2bt import storage
from s2bt.errors import S2btError, listing
from s2bt.grid import CHIP, PIXEL_M
from s2bt.imagery.images import read_image
from s2bt.imagery.pictures import jpeg, render
from s2bt.imagery.source import Hints
from s2bt.inference.forward import Forward
from s2bt.retrieval.nearest import Nearest
from s2bt.retrieval.store import Store
from s2bt.text.vectors import sentence_vectors, word_mean

MAX_HITS = 10_000
CHIP_M = CHIP * PIXEL_M
_DEGREE_M = 111_200


@dataclass(frozen=True)
class Query:
    vector: np.ndarray = field(repr=False)
    thumbnail: bytes = field(repr=False)  # Empty for a text.
    # From a chip's vector to a text's.
    projection: tuple[np.ndarray, np.ndarray] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Hit:
    id: str
    score: float  # A cosine: 1 is identical.
    lon: float | None
    lat: float | None
    date: str | None
    row: int


def _metres_apart(places: np.ndarray, lon: float, lat: float) -> np.ndarray:
    """The larger of the east and north distances, as suits square chips. Infinite for unknown places."""
    east = ((places[:, 0] - lon + 180) % 360 - 180) * np.cos(np.radians(lat))
    return np.nan_to_num(_DEGREE_M * np.maximum(np.abs(east), np.abs(places[:, 1] - lat)), nan=np.inf)


class Index:
    """Opened once, it answers any number of queries."""

    def __init__(self, folder: storage.PathLike, encoder: storage.PathLike | None = None) -> None:
        self.store = Store(folder)
        self.store.require(encoder)
        if not self.store.manifest["search_rows"]:
            raise S2btError(f"The making of {folder} was interrupted. Run the same `s2bt index` again.")
        self.nearest = Nearest(self.store)

    def at(self, lon: float, lat: float, date: dt.date | None = None) -> Query:
        """The indexed chip most nearly centred on a point: of `date`, or else of the latest date that has one."""
        store = self.store
        distance = np.where(store.alive, _metres_apart(store.places, lon, lat), np.inf)
        near = np.flatnonzero(distance <= 0.6 * CHIP_M)
        if not len(near):
            swapped = _metres_apart(store.places, lat, lon).min() <= CHIP_M
            remedy = "--lon and --lat look swapped" if swapped else "It is outside the scenes, or was under cloud"
            raise S2btError(f"No indexed chip holds lon {lon}, lat {lat}. {remedy}.")
        days = store.dates[near].astype(np.int64)
        chosen = near[days == (np.datetime64(date, "D").astype(np.int64) if date else days.max())]
        if not len(chosen):
            raise S2btError(
                f"That place is not indexed on {date}. Its dates: {listing(np.unique(store.dates[near]).tolist())}."
            )
        row = chosen[distance[chosen].argmin()]
        return Query(self.nearest.unit(store.vectors(np.array([row]))[0]), store.thumbnail(row))

    def like(self, image: storage.PathLike, hints: Hints = Hints()) -> Query:
        """An image file, resized to a chip. One with fewer bands than the index is matched on its RGB features."""
        if not Path(image).is_file():
            raise S2btError(f"{image} is not a file. Give one image.")
        chip, have, _ = read_image(str(image), hints)
        model = self.store.encoder()
        bands = tuple(band for band in self.store.bands if band in have)
        chip = chip[..., band_names.positions(have, bands)]
        vector = self.nearest.unit(Forward(model, bands, image)(chip[None])[0, 0])
        if bands != self.store.bands:
            vector[-model.encoder.spectral :] = 0
        return Query(vector / np.linalg.norm(vector), jpeg(render(chip, bands)))

    def described(self, text: str) -> Query:
        """Words, for an index whose encoder was matched to text."""
        model = self.store.encoder()
        if model.text is None:
            raise S2btError(
                f"{self.store.folder} has no text model. Make an encoder from texts with `s2bt pretrain-text`, "
                "and a new index with that --encoder."
            )
        if not text.strip():
            raise S2btError("--text is empty. Describe what to find.")
        if model.text.model == "minilm":
            vector = sentence_vectors([text])[0]
        else:
            vector = word_mean(text, model.text.words, model.weights["text.words/vectors"])
        return Query(vector, b"", (model.weights["text.out/kernel"], model.weights["text.out/bias"]))

    def search(
        self, query: Query, k: int = 10, since: dt.date | None = None, until: dt.date | None = None, area: Any = None
    ) -> list[Hit]:
        """The `k` most alike, best first, leaving out a chip that overlaps a better one of its date.

        `since`, `until` and a lon/lat `area` limit the hits.
        """
        if not 1 <= k <= MAX_HITS:
            raise S2btError(f"--k={k} is out of range. Give 1 to {MAX_HITS:,}.")
        allowed, count = self.store.within(since, until, area), 2 * k
        while True:
            rows, scores = self.nearest.ranked(query.vector, count, allowed, query.projection)
            hits = self._distinct(rows, scores, k)
            if len(hits) == k or len(rows) < count:
                return hits
            count *= 4

    def _distinct(self, rows: np.ndarray, scores: np.ndarray, k: int) -> list[Hit]:
        hits: list[Hit] = []
        taken: dict[object, list[tuple[float, float]]] = {}  # By date and strip of latitude.
        for row, score in zip(rows.tolist(), scores.tolist(), strict=True):
            number, position = self.store.locate(row)
            segment, columns = self.store.segments[number], self.store.rows(number)
            lon, lat = columns["centres"][position].tolist()
            if "stamp" in segment:  # A scene's chip, not a single image.
                day, strip = segment["date"] or number, int(lat * _DEGREE_M // CHIP_M)
                near = [place for step in (-1, 0, 1) for place in taken.get((day, strip + step), ())]
                if near and _metres_apart(np.array(near), lon, lat).min() < 0.95 * CHIP_M:
                    continue
                taken.setdefault((day, strip), []).append((lon, lat))
            lon, lat = (None, None) if math.isnan(lon) else (round(lon, 6), round(lat, 6))
            hits.append(Hit(str(columns["ids"][position]), round(score, 4), lon, lat, segment["date"] or None, row))
            if len(hits) == k:
                break
        return hits
