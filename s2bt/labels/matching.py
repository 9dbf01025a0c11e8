"""Finding each region's scene, among files or in a catalogue, and cutting its chip."""

import collections
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import shapely

from s2bt import progress
from s2bt.cluster import Cluster
from s2bt.errors import S2btError, listing
from s2bt.imagery import names
from s2bt.imagery.catalog import Catalog
from s2bt.imagery.chips import cut_regions
from s2bt.imagery.clouds import observed_here
from s2bt.imagery.discover import find_sources
from s2bt.imagery.scene import Pixels, Scene, closed_scene
from s2bt.imagery.source import Hints, Source
from s2bt.labels.hints import RegionHints
from s2bt.labels.regions import Region, regions_of
from s2bt.labels.table import Table, swap_hint
from s2bt.storage import PathLike

BATCH = 1000
log = logging.getLogger(__name__)


def _search_sources(table: Table, regions: Sequence[Region], catalog: Catalog) -> list[Source]:
    """The catalogue's products of the regions' dates, a search a date."""
    table.refuse({r.number: "it needs a date or a product name, or give --scenes" for r in regions if not r.date})
    by_date = collections.defaultdict(list)
    for region in regions:
        if region.date:
            by_date[region.date].append(region.geometry)
    dated = progress.bar(sorted(by_date), "Searching", unit="date")
    return [source for date in dated for source in catalog.search(shapely.union_all(by_date[date]), date, date)]


def _candidates(region: Region, sources: Sequence[Source], scene_of: Callable[[int], Scene]) -> list[int]:
    """By name; else by tile and sensing time, which survive reprocessing; else by date."""
    name, facts = names.plain(region.scene), names.facts_in([region.scene])
    if name and (found := [i for i, s in enumerate(sources) if name in (names.plain(s.name), names.plain(s.product))]):
        return found
    if not region.date:
        return [] if name else list(range(len(sources)))
    days = [i for i, source in enumerate(sources) if (source.facts.date or scene_of(i).date) == region.date]
    same = [
        i for i in days if facts.time and (sources[i].facts.time, sources[i].facts.tile) == (facts.time, facts.tile)
    ]
    return sorted(same or days, key=lambda i: sources[i].facts.level != (facts.level or "L2A"))


def _match_scenes(
    table: Table, regions: Sequence[Region], sources: Sequence[Source], hints: Hints
) -> list[list[Scene]]:
    """For each region, the scenes that may show it, best first. Refuses the table if a region has none."""

    @functools.cache
    def scene_of(index: int) -> Scene:
        return closed_scene(sources[index], hints)

    known: dict[tuple[str, object], list[int]] = {}
    matches, problems = [], {}
    for region in regions:
        key = region.scene, region.date
        if key not in known:
            known[key] = _candidates(region, sources, scene_of)
        scenes = [scene_of(index) for index in known[key]]
        inside = [scene for scene in scenes if scene.grid.touches(region.geometry)]
        if not scenes:
            problems[region.number] = (
                f"no scene is {' or '.join(filter(None, [region.scene, f'of {region.date}' * bool(region.date)]))}"
            )
        elif not inside:
            hint = swap_hint(region.geometry, [scene.grid.outline() for scene in scenes])
            problems[region.number] = f"the region is outside {listing([scene.name for scene in scenes], 3)}{hint}"
        elif len({scene.date for scene in inside}) > 1:
            problems[region.number] = "several scenes cover it; add a 'date' or 'scene' column"
        matches.append(inside)
    table.refuse(problems)
    return matches


def locate(
    table: Table,
    scenes: Sequence[PathLike],
    hints: Hints,
    table_hints: RegionHints,
    catalog: Catalog,
    problems: dict[int, str] | None = None,
) -> tuple[list[Region], list[list[Scene]]]:
    """The table's regions, and each one's scenes: among `scenes`, or without any in the catalogue."""
    sources = find_sources(scenes) if scenes else []
    regions = regions_of(table, table_hints, {source.facts.date for source in sources if source.facts.date}, problems)
    return regions, _match_scenes(table, regions, sources or _search_sources(table, regions, catalog), hints)


def _cut(bands: Sequence[str], job: tuple[Scene, list[Any]]) -> list[tuple[Pixels, np.ndarray]]:
    with job[0] as scene:
        return cut_regions(scene, job[1], bands)


def region_chips(
    table: Table,
    regions: Sequence[Region],
    matches: list[list[Scene]],
    bands: Sequence[str],
    cluster: Cluster = Cluster(),
) -> Iterator[tuple[int, Scene, Pixels, np.ndarray, bool]]:
    """(position, scene, chip, mask, clear) of every region, scene by scene. A mask holds only pixels with data.

    A region that is partly blank in one scene is tried in its next, as at the edge of a tile.
    """
    waiting = list(range(len(regions)))
    partial: dict[int, tuple[float, Scene, Pixels, np.ndarray]] = {}
    problems = {}
    with progress.bar(None, "Regions", len(regions), "region") as bar:
        for attempt in range(max(map(len, matches))):
            by_scene = collections.defaultdict(list)
            for position in sorted(waiting, key=lambda position: -regions[position].geometry.bounds[3]):
                by_scene[matches[position][attempt]].append(position)
            waiting = []
            batches = [
                (scene, each[n : n + BATCH]) for scene, each in by_scene.items() for n in range(0, len(each), BATCH)
            ]
            jobs = ((scene, [regions[position].geometry for position in batch]) for scene, batch in batches)
            for (scene, batch), cuts in zip(batches, cluster.map(functools.partial(_cut, bands), jobs), strict=True):
                for position, (pixels, mask) in zip(batch, cuts, strict=True):
                    best = (float(pixels.valid[mask].mean()), scene, pixels, mask & pixels.valid)
                    best = max(partial.pop(position, best), best, key=lambda entry: entry[0])
                    if best[0] < 1 and attempt + 1 < len(matches[position]):
                        partial[position] = best
                        waiting.append(position)
                    elif best[0] == 0:
                        problems[regions[position].number] = f"{scene.name} has no data in the region"
                    else:
                        bar.update()
                        yield position, *best[1:], bool(observed_here(best[2], best[1])[best[3]].mean() >= 0.5)
    table.refuse(problems)


def shared_bands(scenes: Sequence[Scene]) -> tuple[str, ...]:
    """The bands that all the scenes have."""
    common = tuple(band for band in scenes[0].bands if all(band in scene.bands for scene in scenes))
    if not common:
        raise S2btError(f"The scenes share no band: {listing([scene.name for scene in scenes], 4)}. Use one kind.")
    if lacking := next(
        (scene for scene in scenes if scene.bands == common and any(s.bands != common for s in scenes)), None
    ):
        log.warning("Keeping only %s, since %s has no others.", ", ".join(common), lacking.name)
    return common
