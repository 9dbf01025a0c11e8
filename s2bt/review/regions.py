"""Labelling regions of an index: queries, queues, answers and the model that they give. It needs no server."""

import itertools
import json
import logging
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import shapely

from s2bt import storage
from s2bt.errors import S2btError
from s2bt.labels.verdicts import FILE, Verdict, Verdicts
from s2bt.review import teaching
from s2bt.review.pictures import Painter
from s2bt.review.pool import Pool, Spot
from s2bt.review.ranking import Ranking

PAGE = 12
ANSWERS = ("yes", "no", "skip")
MAX_MATS = 20_000  # The largest are reviewed.
log = logging.getLogger(__name__)

Card = dict[str, Any]


def _read_mats(folder: storage.PathLike) -> list[dict[str, Any]]:
    storage.read_manifest(folder, "detection", "monitoring", only="mats.geojson")
    try:
        found = json.loads(Path(folder, "mats.geojson").read_bytes())["features"]
        return sorted(found, key=lambda mat: -mat["properties"]["mat_ha"])[:MAX_MATS]
    except (ValueError, KeyError, TypeError):
        raise S2btError(f"{folder}/mats.geojson is damaged. Run `s2bt detect` again.") from None


class Regions:
    def __init__(self, pool: Pool, out: Path, mats: storage.PathLike | None = None) -> None:
        self.pool, self.out, self.ranking, self.painter = pool, out, Ranking(pool), Painter(pool)
        self.spots: dict[str, Spot | None] = {}  # All that have been shown or answered, by item.
        self.mats: dict[str, str] = {}  # Captions, by item.
        self.fit: teaching.Fit | None = None
        self.fits = 0
        self._answers: tuple[object, list[Verdict]] = None, []
        self._fitted: list[tuple[str, str]] = []
        self._fitting = threading.Lock()
        listed = _read_mats(mats) if mats else []
        for mat in listed:
            about = mat["properties"]
            if spot := pool.find(shapely.geometry.shape(mat["geometry"]), about["date"] or ""):
                self.spots[spot.item] = spot
                self.mats[spot.item] = f"{about['mat_ha']:.2f} ha, {about['status']}, {about['site']}"
        if listed and not self.mats:
            raise S2btError(f"No mat of {mats} is in the index. Index the scenes that they were found in.")
        if len(listed) > len(self.mats):
            log.warning("%d mats are left out, since the index does not show them.", len(listed) - len(self.mats))
        out.mkdir(parents=True, exist_ok=True)
        self.verdicts = Verdicts(out / FILE)

    def answers(self) -> list[Verdict]:
        if (known := self._answers)[0] != (version := self.verdicts.version()):
            known = self._answers = version, self.verdicts.of_kind("region")
        return known[1]

    def _recalled(self, item: str, about: dict[str, Any]) -> Spot | None:
        if item not in self.spots:
            self.spots[item] = self.pool.recall(about)
        return self.spots[item]

    def _answered(self, answers: Sequence[Verdict], *kinds: str) -> list[Spot]:
        spots = [self._recalled(verdict.item, verdict.about) for verdict in answers]
        return [spot for verdict, spot in zip(answers, spots, strict=True) if spot and verdict.answer in kinds]

    def spot(self, item: str) -> Spot:
        if (spot := self.spots.get(item)) is None:
            raise S2btError("That region is not known here. Reload the page.")
        return spot

    def _remember(self, spots: Iterable[Spot]) -> Iterable[str]:
        for spot in spots:
            # Its features are those that it will have when it is recalled from the answers.
            if self._recalled(spot.item, spot.about):
                yield spot.item

    def cards(self, items: Iterable[str]) -> list[Card]:
        given, cards = {verdict.item: verdict for verdict in self.answers()}, []
        for item in items:
            spot, verdict, fit = self.spot(item), given.get(item), self.fit
            frame, about = self.painter.frame(spot), spot.about
            cards.append({
                "item": item,
                "date": about.get("date"),
                "name": self.mats.get(item) or about.get("scene") or Path(about["image"]).name,
                "outline": frame and shapely.geometry.mapping(shapely.from_wkt(about["wkt"])),
                "rings": frame and frame[1],
                "score": fit and float(fit.head.probabilities(self.pool.features(spot)[None])[0, 0]),
                "answer": verdict and verdict.answer,
                "note": verdict.note if verdict else "",
            })  # fmt: skip
        return cards

    def pick(self, geometry: Any, date: str) -> str:
        """The item of a lon/lat polygon, or of the cell at a point."""
        spot = self.pool.find(geometry, date)
        if spot is None or not list(self._remember([spot])):
            raise S2btError("Nothing is indexed there on this date. It is outside the scenes, or under cloud.")
        return spot.item

    def like(self, item: str, count: int = PAGE - 1) -> list[str]:
        """The example, then its look-alikes that have no answer yet."""
        answers = self.answers()
        yes, no, answered = (self._answered(answers, *kinds) for kinds in (["yes"], ["no"], ANSWERS))
        found, given = [item], {verdict.item for verdict in answers}
        for hit in self._remember(self.ranking.like(self.spot(item), yes, no, answered)):
            if hit not in given and hit not in found:
                found.append(hit)
            if len(found) > count:
                break
        return found

    def unsure(self, client: str, count: int = PAGE) -> list[str]:
        """What would teach the model most. It refits first, if there are answers that it has not seen."""
        answers = self.answers()
        fit = self.refit() if all(self._answered(answers, kind) for kind in ("yes", "no")) else None
        answered = self._answered(answers, *ANSWERS)
        # Every other one is simply new, since a model can also be sure and wrong.
        kinds = [self.ranking.unsure(logits, answered) for logits in ([fit.logits, None] if fit else [None])]
        offered = (spot for spots in itertools.zip_longest(*kinds) for spot in spots if spot)
        return self.verdicts.lease(client, self._remember(offered), count)

    def queued_mats(self, client: str, count: int = PAGE) -> list[str]:
        return self.verdicts.lease(client, self.mats, count)

    def labelled(self) -> list[str]:
        """Latest first."""
        return [spot.item for spot in reversed(self._answered(self.answers(), "yes", "no"))]

    def answer(self, client: str, item: str, answer: str, note: str = "") -> None:
        if answer not in ANSWERS:
            raise S2btError(f"'{answer}' is no answer for a region. Give {', '.join(ANSWERS)}.")
        self.verdicts.add(Verdict("region", item, answer, note, self.spot(item).about), client)

    def _taught(self, answers: Sequence[Verdict]) -> list[tuple[str, str]]:
        return sorted((verdict.item, verdict.answer) for verdict in answers if verdict.answer != "skip")

    def refit(self) -> teaching.Fit:
        with self._fitting:
            answers = self.answers()
            if self.fit is None or self._fitted != self._taught(answers):
                self.fit = teaching.refit(self.pool, self._answered(answers, "yes"), self._answered(answers, "no"))
                self._fitted, self.fits = self._taught(answers), self.fits + 1
            return self.fit

    def save_classifier(self) -> Path:
        teaching.save_classifier(self.pool, self.refit(), self.out / "classifier")
        return self.out / "classifier"

    def save_labels(self) -> list[Path]:
        return teaching.save_labels(self.answers(), self.out / "labels")

    def progress(self) -> dict[str, Any]:
        answers = self.answers()
        return {
            **{kind: sum(verdict.answer == kind for verdict in answers) for kind in ("yes", "no")},
            "mats_left": len(self.mats.keys() - {verdict.item for verdict in answers}),
            "fit": self.fit
            and {"number": self.fits, "held_out": self.fit.held_out, "stale": self._fitted != self._taught(answers)},
        }

    def describe(self) -> dict[str, Any]:
        """The dates, each with the [[south, west], [north, east]] of its scenes."""
        dates: dict[str, list[Any]] = {}
        for sheet in sorted(self.pool.sheets.values(), key=lambda sheet: sheet.date):
            west, south, east, north = sheet.grid.outline().bounds
            dates.setdefault(sheet.date, []).append([[south, west], [north, east]])
        return {
            "dates": list(dates.items()),
            "infrared": self.painter.infrared,
            "mats": len(self.mats),
            "chips": len(self.pool.rows),
        }
