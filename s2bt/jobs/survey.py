"""`detect` and `monitor`: mats, hectares and change at each site, from files or from a catalogue."""

import collections
import datetime as dt
import functools
import itertools
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from s2bt import bands as band_names
from s2bt import progress, storage
from s2bt.cluster import Cluster, connect
from s2bt.detection import cover
from s2bt.detection.area import Area
from s2bt.detection.sighting import Sighting, sight
from s2bt.detection.survey import BLOCK, Row, Survey
from s2bt.detection.water import find_water
from s2bt.errors import S2btError, listing
from s2bt.grid import Grid
from s2bt.imagery.catalog import Catalog
from s2bt.imagery.discover import find_sources
from s2bt.imagery.radiometry import Overcast
from s2bt.imagery.raster import block_cache
from s2bt.imagery.scene import Scene
from s2bt.imagery.source import Hints, Source
from s2bt.labels.hints import TableHints
from s2bt.labels.sites import Site, read_sites
from s2bt.labels.table import swap_hint
from s2bt.report.weekly import write_report

if TYPE_CHECKING:
    from s2bt.inference.classify import Scorer

SAVE_EVERY_S = 30
TILE_MB = 840  # Of the bands that detection reads, decoded.
# Files that cover, clouds and the offset check read. The others are not even opened.
_USED = (*band_names.TEN_METRE, band_names.CIRRUS, band_names.SWIR1, band_names.SWIR2, band_names.SCL)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    rows: list[Row]  # The lines of summary.csv.
    problems: dict[str, str]  # The scenes and sites that failed in this run, and why.
    report: Path


@dataclass
class _Day:
    scenes: list[Scene]
    overcast: list[Scene]
    failed: list[Source]


def _scorer(model: storage.PathLike | None) -> "Scorer | None":
    if not model:
        return None
    from s2bt.inference.classify import Scorer

    scorer = Scorer(model)
    if scorer.head.outputs != 1:
        raise S2btError(f"{model} has {len(scorer.head.classes)} classes. To screen mats, train one on yes/no labels.")
    return scorer


def _by_day(survey: Survey, sources: Sequence[Source], hints: Hints) -> dict[str, _Day]:
    """Opens and checks each scene. One that fails is recorded, and the others go on."""
    days: dict[str, _Day] = collections.defaultdict(lambda: _Day([], [], []))
    for source in progress.bar(sources, "Opening", unit="scene"):
        day = str(source.facts.date or "")
        try:
            with Scene(source if survey.scorer else source.only(_USED), hints) as scene:
                day = scene.day
                band_names.require(scene.bands, cover.BANDS, scene, "Detection")
                if survey.scorer:
                    survey.scorer.bands_of(scene)
                if not day and len(sources) > 1:
                    raise S2btError(f"{scene} has no date. Put one in its name, as in 2024-03-31.")
                _ = scene.grid, scene.radiometry
                days[day].scenes.append(scene)
        except Overcast:
            days[day].overcast.append(scene)
        except S2btError as error:
            if len(sources) == 1 and not survey.resume:
                raise
            survey.problems.setdefault(source.name, str(error))
            days[day].failed.append(source)
    if not survey.resume and not any(day.scenes or day.overcast for day in days.values()):
        raise S2btError(f"None of the {len(sources)} scenes can be used. {next(iter(survey.problems.values()))}")
    for source in (source for day in days.values() for source in day.failed):
        log.error("Error: %s", survey.problems[source.name])
    return dict(sorted(days.items()))


def _shows(scene: Scene, site: Site) -> bool:
    footprint = scene.source.footprint
    return scene.grid.touches(site.outline) and (footprint is None or footprint.intersects(site.outline))


class _Visit(NamedTuple):
    site: Site
    lattice: Grid
    scenes: list[Scene]
    overcast: list[str]
    unopened: list[str]


def _sight_sites(block: int, scorer: "Scorer | None", job: tuple[str, list[_Visit]]) -> list[Sighting]:
    date, visits = job

    def work(visit: _Visit) -> Sighting:
        return sight(Area.of_site(visit.site, visit.lattice), date, visit.scenes, visit.overcast, block, scorer)

    found = progress.each(work, visits, date, "site")
    for scene in {scene for visit in visits for scene in visit.scenes}:
        scene.close()
    return found


def _observe_sites(survey: Survey, cluster: Cluster, days: Iterable[tuple[str, _Day, Sequence[Site]]]) -> None:
    """North to south, so that sites that share a block of a file find it decoded. A long run is saved as it goes."""

    def jobs() -> Iterator[tuple[str, list[_Visit]]]:
        for date, day, sites in days:
            groups = collections.defaultdict(list)
            for site in sorted(sites, key=lambda site: -site.outline.bounds[3]):
                scenes, overcast = ([s for s in each if _shows(s, site)] for each in (day.scenes, day.overcast))
                failed = [s.name for s in day.failed if s.footprint is None or s.footprint.intersects(site.outline)]
                if finest := min(scenes + overcast, key=lambda scene: round(scene.grid.pixel_m), default=None):
                    visit = _Visit(
                        site, survey.lattice(site.name, finest.grid), scenes, [s.name for s in overcast], failed
                    )
                    groups[cluster.remote and finest].append(visit)
                else:
                    survey.record(site.name, date, Sighting(), failed)
            yield from ((date, visits) for visits in groups.values())

    saved, (sent, kept) = time.monotonic(), itertools.tee(jobs())
    results = cluster.map(functools.partial(_sight_sites, survey.block, survey.scorer), sent)
    for sightings, (date, visits) in zip(results, kept, strict=True):
        for visit, sighting in zip(visits, sightings, strict=True):
            survey.record(visit.site.name, date, sighting, visit.unopened)
        if survey.resume and time.monotonic() > saved + SAVE_EVERY_S:
            survey.commit(final=False)
            saved = time.monotonic()


def _finish(survey: Survey, sites: Sequence[Site], title: str) -> Outcome:
    due = [site for site in sites if survey.sites[site.name]["due"] is not None]
    progress.each(lambda site: survey.settle(Area.of_site(site, survey.lattice(site.name))), due, "Measuring", "site")
    survey.stage_tables()
    write_report(survey, survey.output.path("report.html"), title)
    survey.commit()
    return Outcome(
        [row for site in survey.sites for row in survey.rows(site)],
        survey.problems,
        survey.output.folder / "report.html",
    )


def detect(
    scenes: Sequence[storage.PathLike],
    out: storage.PathLike,
    sites: storage.PathLike | None = None,
    model: storage.PathLike | None = None,
    hints: Hints = Hints(),
    table_hints: TableHints = TableHints(),
    title: str = "Floating vegetation",
    block: int = BLOCK,
    scheduler: str = "",
) -> Outcome:
    """Writes summary.csv, cover/, mats.geojson and report.html. `block`, a multiple of 4, only affects memory."""
    if block < 16 or block % cover.CELL:
        raise S2btError(f"block={block} must be a multiple of {cover.CELL}, from 16.")
    sources, outlines = find_sources(scenes), read_sites(sites, table_hints) if sites else []
    with storage.output_folder(out, "detection") as output, connect(scheduler) as cluster:
        survey = Survey(output, resume=False, scorer=_scorer(model), block=block)
        days = _by_day(survey, sources, hints)
        opened = [scene for day in days.values() for scene in day.scenes + day.overcast]
        if outlines:
            outside = [site for site in outlines if not any(_shows(scene, site) for scene in opened)]
            if len(outside) == len(outlines):
                hint = swap_hint(outlines[0].outline, [scene.grid.outline() for scene in opened])
                raise S2btError(f"No site of {sites} is in the scenes{hint}. Check its CRS, and the scenes.")
            if outside:
                log.warning("In none of the scenes: %s.", listing([site.name for site in outside]))
            for site in outlines:
                survey.add(site.name, site.outline)
            for site in outside:
                survey.note_absence(site.name, days)
            dated = progress.bar(days.items(), "Dates", unit="date")
            _observe_sites(survey, cluster, ((date, day, outlines) for date, day in dated))
        else:
            _observe_all_water(survey, cluster, days)
        return _finish(survey, outlines, title)


def _sight_water(area: Area, block: int, scorer: "Scorer | None", job: tuple[str, _Day]) -> Sighting:
    date, day = job
    clear, overcast = ([s for s in each if s.grid.touches(area.grid.outline())] for each in (day.scenes, day.overcast))
    found = sight(area, date, clear, [scene.name for scene in overcast], block, scorer)
    for scene in clear:
        scene.close()
    return found


def _observe_all_water(survey: Survey, cluster: Cluster, days: dict[str, _Day]) -> None:
    areas = find_water([day.scenes for day in days.values()], survey.block, survey.fail, cluster)
    while True:
        # A lone date is read twice in a row, so its decoded blocks are kept in between.
        with block_cache(TILE_MB * (len(days) == 1)):
            if (area := next(areas, None)) is None:
                break
            survey.add(area.name)
            results = cluster.map(functools.partial(_sight_water, area, survey.block, survey.scorer), days.items())
            for (date, day), sighting in zip(progress.bar(days.items(), area.name, unit="date"), results, strict=True):
                survey.record(area.name, date, sighting, [source.name for source in day.failed])
        survey.settle(area)
    if not survey.sites:
        raise S2btError("Every scene is overcast, so no water can be found. Give --sites, or a clearer date.")


def _unread(survey: Survey, site: Site, found: Sequence[Source]) -> dict[str, list[Source]]:
    """The days that have a datatake which the site's history lacks, or that failed, with all of their sources."""
    entry, days = survey.sites[site.name], collections.defaultdict(list)
    for source in found:
        days[str(source.facts.date)].append(source)
    return {
        day: each
        for day, each in days.items()
        if len(each) > len(entry["views"].get(day, ())) or day in entry["failed"]
    }


def monitor(
    sites: storage.PathLike,
    since: dt.date,
    out: storage.PathLike,
    until: dt.date | None = None,
    catalog: Catalog = Catalog(),
    model: storage.PathLike | None = None,
    hints: Hints = Hints(),
    table_hints: TableHints = TableHints(),
    title: str = "Floating vegetation",
    scheduler: str = "",
) -> Outcome:
    """`detect` on a catalogue's scenes from `since` on. It reads only what the history in `out` lacks."""
    outlines, until = read_sites(sites, table_hints), until or dt.datetime.now(dt.UTC).date()
    if since > until:
        raise S2btError(f"--since={since} is after {until}. Give an earlier date.")
    with storage.output_folder(out, "monitoring") as output, connect(scheduler) as cluster:
        if output.previous:
            storage.read_manifest(out, "monitoring", only="history/")
        survey = Survey(output, resume=True, scorer=_scorer(model))
        for site in outlines:
            if not survey.knows(site):
                survey.add(site.name, site.outline)
        work: dict[str, tuple[list[Site], dict[str, Source]]] = collections.defaultdict(lambda: ([], {}))
        for number, site in enumerate(progress.bar(outlines, "Searching", unit="site"), start=1):
            try:
                found = catalog.search(site.outline, since, until)
            except S2btError as error:
                if len(survey.problems) + 1 == number >= min(3, len(outlines)):
                    raise  # The catalogue is down, not one search.
                survey.fail(site.name, error)
                continue
            for date, sources in _unread(survey, site, found).items():
                work[date][0].append(site)
                work[date][1].update({source.name: source for source in sources})
        days = (
            (date, day, waiting)
            for date, (waiting, named) in progress.bar(sorted(work.items()), "Dates", unit="date")
            for day in _by_day(survey, list(named.values()), hints).values()
        )
        _observe_sites(survey, cluster, days)
        log.info("New scenes: %d.", sum(len(sources) for _, sources in work.values()))
        return _finish(survey, outlines, title)
