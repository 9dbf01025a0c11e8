"""The output folder of `detect` and `monitor`, and the history in it.

The manifest lists each site: its outline, grid, file stem, the scenes of each date, and its rows. `history/<stem>/`
holds each date's view (`<date>.npz`) and mats (`<date>.jsonl`), the last clear pictures, and the site's `ledger.npz`.
"""

import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from affine import Affine
from rasterio.crs import CRS

from s2bt import storage
from s2bt.detection.area import Area
from s2bt.detection.ledger import FAILED, NOT_OBSERVED, UNSEEN, Ledger
from s2bt.detection.mats import mat_features
from s2bt.detection.sighting import Sighting
from s2bt.detection.view import FULL, View
from s2bt.errors import S2btError
from s2bt.grid import Grid
from s2bt.imagery.write import file_names, write_cog, write_csv, write_geojson
from s2bt.labels.sites import Site

if TYPE_CHECKING:
    from s2bt.inference.classify import Scorer

BLOCK = 1024
COLUMNS = ("site", "date", "status", "observed_share", "mat_ha", "mat_ha_low", "mat_ha_high", "scum_ha", "change",
           "change_ha", "compared_with", "uncertain_ha", "water_ha", "scenes", "offsets", "model",
           "problem")  # fmt: skip
_SHARES = np.where(np.arange(256) == UNSEEN, np.nan, np.arange(256) / FULL).astype(np.float32)
log = logging.getLogger(__name__)

Row = dict[str, Any]


class Survey:
    def __init__(
        self, output: storage.Output, resume: bool, scorer: "Scorer | None" = None, block: int = BLOCK
    ) -> None:
        self.output, self.scorer, self.block, self.resume = output, scorer, block, resume
        self.sites: dict[str, dict[str, Any]] = output.previous.get("sites", {}) if resume else {}
        self.problems: dict[str, str] = {}  # By scene or site, from this run.

    def knows(self, site: Site) -> bool:
        """Whether the history has this site. Refuses one whose outline has changed."""
        if site.name not in self.sites:
            return False
        earlier = shapely.from_wkt(self.sites[site.name]["outline"])
        if earlier.symmetric_difference(site.outline).area > 1e-3 * earlier.area:
            raise S2btError(
                f"The outline of '{site.name}' differs from the one in the history of {self.output.folder}, so their "
                "hectares cannot be compared. Restore it, give the site a new name, or use a new --out."
            )
        return True

    def add(self, name: str, outline: Any = None) -> None:
        (stem,) = file_names([name], (entry["stem"] for entry in self.sites.values()))
        self.sites[name] = {
            "stem": stem,
            "outline": outline and outline.wkt,
            "grid": None,
            "views": {},
            "failed": {},
            "rows": [],
            "due": None,
        }

    def lattice(self, site: str, offered: Grid | None = None) -> Grid:
        """A site keeps the lattice of the first scene that showed it."""
        entry = self.sites[site]
        if entry["grid"] is None:
            assert offered
            entry["grid"] = {"crs": offered.crs.to_wkt(), "transform": list(offered.transform)[:6]}
        return Grid(CRS.from_wkt(entry["grid"]["crs"]), Affine(*entry["grid"]["transform"]), 1, 1)

    def history(self, site: str, name: str) -> str:
        return f"history/{self.sites[site]['stem']}/{name}"

    def cover_file(self, site: str, day: str) -> str:
        return f"cover/{self.sites[site]['stem']}_{day or 'undated'}.tif"

    def fail(self, what: str, error: object) -> None:
        if what not in self.problems:
            log.error("Error: %s", error)
        self.problems.setdefault(what, str(error))

    def record(self, site: str, day: str, sighting: Sighting, unopened: Sequence[str] = ()) -> None:
        """Stores one day's view. If a scene failed, the day is tried again on the next run."""
        entry = self.sites[site]
        for name, error in sighting.errors.items():
            self.fail(name, error)
        for suffix, content in (("npz", sighting.view), ("jpg", sighting.picture)):
            if content:
                self.output.path(self.history(site, f"{day}.{suffix}")).write_bytes(content)
        if sighting.view:
            entry["views"][day] = sighting.scenes
            entry["due"] = day if entry["due"] is None else min(entry["due"], day)
        entry["failed"].pop(day, None)
        if failed := [*unopened, *sighting.errors]:
            entry["failed"][day] = {name: self.problems[name] for name in failed}

    def note_absence(self, site: str, days: Iterable[str]) -> None:
        """For a site that no scene covers, so that it is not simply missing from the summary."""
        blank = {"site": site, "status": NOT_OBSERVED, "observed_share": 0.0, "problem": "No scene covers this site."}
        self.sites[site]["rows"] = [blank | {"date": day} for day in days]

    def settle(self, area: Area) -> None:
        """Turns a site's new views into rows, cover maps and mats. A late scene replays the dates after it."""
        entry = self.sites[area.name]
        if (due := entry["due"]) is None:
            return
        saved = self.history(area.name, "ledger.npz")
        later = bool(entry["rows"]) and due > entry["rows"][-1]["date"]
        ledger = Ledger(area, self.output.current(saved) if later else None)
        entry["rows"] = [row for row in entry["rows"] if row["date"] < due]
        for day in sorted(day for day in entry["views"] if day >= due or not later):
            view = View.load(self.output.current(self.history(area.name, f"{day}.npz")))
            reading = ledger.read(view)
            if day >= due:
                entry["rows"].append(reading.row)
                tags = {
                    "SITE": area.name,
                    "DATE": day,
                    "SCENES": " ".join(view.about["scenes"]),
                    "MODEL": view.about["model"],
                }
                path, lines = (
                    self.output.path(name)
                    for name in (self.cover_file(area.name, day), self.history(area.name, f"{day}.jsonl"))
                )
                with ThreadPoolExecutor(1) as beside, lines.open("w", encoding="utf-8") as file:
                    written = beside.submit(write_cog, path, reading.cover[None], area.grid, ["cover"], tags, _SHARES)
                    file.writelines(f"{text}\n" for text in mat_features(area, view, reading))
                    written.result()
            del view, reading
        if self.resume:
            ledger.save(self.output.path(saved))
        entry["due"] = None

    def rows(self, site: str) -> list[Row]:
        """A row a date, with those whose scenes could not be read."""
        entry = self.sites[site]
        rows = {row["date"]: row for row in entry["rows"]}
        for day, problems in entry["failed"].items():
            row = rows.get(day, {"site": site, "date": day, "status": FAILED, "scenes": list(problems)})
            rows[day] = row | {"problem": " ".join(problems.values())}
        return [rows[day] for day in sorted(rows)]

    def clear_rows(self, site: str) -> list[Row]:
        return [row for row in self.rows(site) if row["status"] not in (FAILED, NOT_OBSERVED)]

    def _features(self) -> Iterator[str]:
        for site, entry in self.sites.items():
            for row in (row for row in entry["rows"] if row["date"] in entry["views"]):
                yield from (
                    self.output.current(self.history(site, f"{row['date']}.jsonl")).read_text("utf-8").splitlines()
                )

    def stage_tables(self) -> None:
        def cell(value: Any) -> Any:
            return (
                " ".join(item if isinstance(item, str) else f"{item:g}" for item in value)
                if isinstance(value, list)
                else value
            )

        rows = itertools.chain.from_iterable(self.rows(site) for site in self.sites)
        write_csv(
            self.output.path("summary.csv"),
            COLUMNS,
            ([cell(row.get(column, "")) for column in COLUMNS] for row in rows),
        )
        write_geojson(self.output.path("mats.geojson"), self._features())

    def _pictures_in_use(self) -> set[str]:
        """Those that a report may yet show: each site's last clear view, and what it or the next is compared with."""
        days = {
            (site, day)
            for site in self.sites
            for row in self.clear_rows(site)[-2:]
            for day in (row["date"], row.get("compared_with"))
        }
        return {self.history(site, f"{day}.jpg") for site, day in days}

    def commit(self, final: bool = True) -> None:
        """Without `resume` there is no history to keep, and the folder holds only this run's results."""
        used = self._pictures_in_use()

        def obsolete(name: str) -> bool:
            return name.startswith("history/") and (
                not self.resume or (final and name.endswith(".jpg") and name not in used)
            )

        self.output.commit({"sites": self.sites} if self.resume else {}, ("",) if self.resume else (), obsolete)
