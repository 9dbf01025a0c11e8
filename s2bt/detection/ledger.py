"""A site's memory of earlier dates, which tells mats from banks and islands, and change from drift.

Only earlier dates are used, so a row never changes once it is written, and weekly runs equal one long run.
"""

import collections
import datetime as dt
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from s2bt import progress
from s2bt.detection import cover
from s2bt.detection.area import ENCLOSED, UNCERTAIN, WATER, Area
from s2bt.detection.view import BARE, DIM, FRINGE, FULL, OPEN, REJECTED, SCUM, SEEN, View
from s2bt.storage import load_arrays, save_arrays

UNSEEN = 255
OBSERVED, PARTLY, NOT_OBSERVED, FAILED = "observed", "partly observed", "not observed", "failed"
OBSERVED_FROM, PARTLY_FROM = 0.8, 0.3  # Shares of the site that was seen.
LEAST_HA = 0.1  # Less than this is no mat, and no change.
SHOAL_REACH = 4  # Pixels.
ISLAND_VIEWS, ISLAND_DAYS = 4, 60
# Bits of the memory: seen at all; ever open water; last seen bare rather than wet; not water when first seen; island.
_KNOWN, _WAS_OPEN, _GROUND, _FIRST_SOLID, _ISLAND = (np.uint8(1 << bit) for bit in range(5))


@dataclass(frozen=True)
class Reading:
    row: dict[str, Any]  # A line of summary.csv.
    cover: np.ndarray  # Out of FULL, or UNSEEN.
    uncertain: np.ndarray  # Cover that cannot be told from the bank or from an island. It is not in `cover`.


def change_between(before: float, now: float, error: float) -> str:
    """`error` is half the range of one measurement. A difference of two must be well outside it."""
    if max(before, now) < LEAST_HA:
        return "none"
    if abs(now - before) < max(LEAST_HA, 1.5 * error):
        return "stable"
    return "new" if before < LEAST_HA else "gone" if now < LEAST_HA else "growing" if now > before else "shrinking"


class Ledger:
    def __init__(self, area: Area, path: Path | None = None) -> None:
        self.area = area
        arrays = load_arrays(path) if path else {}
        self.memory = arrays.get("memory", np.zeros(area.grid.shape, np.uint8))
        self.last: np.ndarray | None = arrays.get("last")  # The cover of the last clear view.
        # `clear` counts the clear views, `first` and `date` are the first's and `last`'s, `latest` is of any view.
        self.state: dict[str, Any] = (
            json.loads(arrays["state"].item()) if arrays else {"clear": 0, "first": "", "date": "", "latest": ""}
        )

    def save(self, path: Path) -> None:
        last = {} if self.last is None else {"last": self.last}
        save_arrays(path, memory=self.memory, state=np.array(json.dumps(self.state)), **last)

    def _find_islands(self) -> None:
        """Patches away from the shore that have kept the shape they had when first seen."""
        labels, count = ndimage.label(self.memory & _FIRST_SOLID)
        sizes, opened, ashore = np.zeros((3, count + 1))
        shore = cover.spread3(np.pad(self.area.zones == 0, 1, constant_values=True))[1:-1, 1:-1]
        for rows, _ in self.area.strips():
            for total, where in (
                (sizes, labels[rows] > 0),
                (opened, self.memory[rows] & _WAS_OPEN > 0),
                (ashore, shore[rows]),
            ):
                total += np.bincount(labels[rows][where], minlength=count + 1)
        island = (opened < 0.15 * sizes) & (ashore == 0)
        for rows, _ in self.area.strips():
            still = island[labels[rows]] & (self.memory[rows] & _WAS_OPEN == 0)
            self.memory[rows] = self.memory[rows] & ~_ISLAND | still * _ISLAND

    def _remember(self, marks: np.ndarray, rows: Any) -> None:
        memory, wet = self.memory[rows], marks & OPEN > 0
        memory |= ((marks & SEEN > 0) & ~wet & (memory & _KNOWN == 0)) * _FIRST_SOLID
        memory |= (marks & SEEN > 0) * _KNOWN | wet * _WAS_OPEN | (marks & BARE > 0) * _GROUND
        memory &= ~(wet * _GROUND)

    def _mark_shoals(self, view: View, rows: Any) -> None:
        """A bank or a bar greens a little beyond the part of it that was seen dry."""
        top = max(rows.start - 2 * SHOAL_REACH - 2, 0)
        halo = np.s_[top : rows.stop + 2 * SHOAL_REACH + 2]
        green = view.cover[halo] > 0
        if (ground := (self.memory[halo] & _GROUND > 0) & green).any():
            shoal = cover.spill_from(ground, green, view.cover[halo] >= FULL // 2, SHOAL_REACH)
            view.marks[rows] |= shoal[rows.start - top : rows.stop - top] * FRINGE

    def read(self, view: View) -> Reading:
        """The next date's row and cover. It takes over the view's arrays."""
        day, state = view.about["date"], self.state
        strips = list(self.area.strips())
        progress.every(lambda strip: self._remember(view.marks[strip[0]], strip[0]), strips)
        progress.every(lambda strip: self._mark_shoals(view, strip[0]), strips)
        days = (
            (dt.date.fromisoformat(day) - dt.date.fromisoformat(state["first"])).days if state["first"] and day else 0
        )
        if self.area.outlined and state["clear"] + 1 >= ISLAND_VIEWS and days >= ISLAND_DAYS:
            self._find_islands()
        sums: dict[str, float] = collections.defaultdict(float)
        uncertain = np.zeros_like(view.cover)

        def add_up(strip: tuple[Any, np.ndarray]) -> dict[str, float]:
            parts = self._sort_strip(view, uncertain, strip[0]).items()
            return {name: float(values.sum(axis=0, dtype=np.uint32) @ strip[1]) / FULL for name, values in parts}

        for name, hectares in (part for found in progress.every(add_up, strips) for part in found.items()):
            sums[name] += hectares
        row = self._row(view.about, sums)
        if row["status"] == NOT_OBSERVED:
            view.cover[:], uncertain[:] = UNSEEN, 0
        elif row["status"] == OBSERVED or not state["clear"]:
            self.last, state["date"] = view.cover, day
        if row["status"] == OBSERVED:
            state |= {"clear": state["clear"] + 1, "first": state["first"] or day}
        state["latest"] = day
        return Reading(row, view.cover, uncertain)

    def _sort_strip(self, view: View, uncertain: np.ndarray, rows: Any) -> dict[str, np.ndarray]:
        """Takes what is not a mat out of the view's cover, and returns the parts to add up, each out of FULL."""
        found, marks, zones, memory = view.cover[rows], view.marks[rows], self.area.zones[rows], self.memory[rows]
        seen, water = marks & SEEN > 0, (zones == WATER) | (zones == ENCLOSED)
        found *= (memory & _GROUND == 0) & (marks & REJECTED == 0)
        unsure = (marks & FRINGE > 0) | (memory & _ISLAND > 0) | (zones == UNCERTAIN)
        uncertain[rows] = found * unsure
        found *= ~unsure
        parts = {
            "water": water * np.uint8(FULL),
            "seen": (water & seen) * np.uint8(FULL),
            "mat": found.copy(),
            "mixed": (found * (FULL - found.astype(np.uint16)) + FULL // 2) // FULL,
            "scum": found * (marks & SCUM > 0),
            "dim": found * (marks & DIM > 0),
            "enclosed": found * (zones == ENCLOSED),
            "uncertain": uncertain[rows],
        }
        if self.last is not None:
            before = self.last[rows]
            known = before != UNSEEN
            parts |= {"both": (water & seen & known) * np.uint8(FULL), "now": found * known}
            parts |= {"before": before * (known & seen & (memory & _ISLAND == 0)), "hidden": before * (known & ~seen)}
        found[~seen] = UNSEEN
        return parts

    def _row(self, about: dict[str, Any], sums: dict[str, float]) -> dict[str, Any]:
        share = sums["seen"] / sums["water"] if sums["water"] else 0.0
        status = OBSERVED if share >= OBSERVED_FROM else PARTLY if share >= PARTLY_FROM else NOT_OBSERVED
        row = {"site": self.area.name, "date": about["date"], "status": status, "observed_share": round(share, 3)}
        row |= {
            "water_ha": round(sums["water"], 2),
            "scenes": about["scenes"],
            "offsets": about["offsets"],
            "model": about["model"],
        }
        if status == NOT_OBSERVED:
            return row
        pixel, mat = float(self.area.pixel_hectares(0, 0)), sums["mat"]
        error = cover.bundled().spread * cover.doubt(mat / pixel, sums["mixed"] / pixel) * pixel
        hidden = sums["hidden"] if self.last is not None else mat * (1 - share) / share
        areas = {
            "mat_ha": mat,
            "mat_ha_low": max(mat - sums["enclosed"] - sums["dim"] / 2 - error, 0),
            "mat_ha_high": max(min(mat + error + hidden, sums["water"]), mat) + sums["uncertain"],
            "uncertain_ha": sums["uncertain"],
        } | ({"scum_ha": sums["scum"]} if about["swir"] else {})
        if sums["both"] >= 0.1 * sums["water"]:
            row |= {
                "change": change_between(sums["before"], sums["now"], error * sums["now"] / max(mat, 1e-9)),
                "compared_with": self.state["date"],
            }
            areas["change_ha"] = sums["now"] - sums["before"]
        return row | {name: round(value, 2) + 0.0 for name, value in areas.items()}
