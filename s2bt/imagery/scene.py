"""A Scene: named bands of reflectance with a validity mask, readable on any grid."""

import datetime as dt
import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from s2bt import bands as band_names
from s2bt import machine
from s2bt.bands import SCL, Bands
from s2bt.errors import S2btError
from s2bt.grid import Grid
from s2bt.imagery import names
from s2bt.imagery.radiometry import Radiometry, decide
from s2bt.imagery.raster import Raster
from s2bt.imagery.source import Declared, Hints, Source

ALPHA = "alpha"
_DATE_TAGS = ("PRODUCT_START_TIME", "SENSING_TIME", "ACQUISITION_DATE", "DATE", "DATETIME", "ISODATE")
_readers = ThreadPoolExecutor(min(8, 2 * machine.cores()))


class UnnamedBands(S2btError):
    """Nothing says which Sentinel-2 bands a file's layers are."""


@dataclass(frozen=True)
class Pixels:
    grid: Grid
    bands: Bands
    values: np.ndarray  # (bands, rows, columns) float32 reflectance, 0 where not valid.
    valid: np.ndarray
    scl: np.ndarray | None = None

    def __getitem__(self, band: str) -> np.ndarray:
        return self.values[self.bands.index(band)]

    def chip(self) -> np.ndarray:
        """The values with bands last, as networks take them."""
        return np.moveaxis(self.values, 0, -1)


class Layer(NamedTuple):
    raster: Raster
    number: int  # From 1.


class Scene:
    """Use it as a context manager, or call `close`, to release its files. It reopens them when read again."""

    def __init__(self, source: Source, hints: Hints = Hints()) -> None:
        if source.damage:
            raise S2btError(source.damage)
        self.source, self.hints, self.name = source, hints, source.name
        self._samples: dict[str, np.ndarray] = {}
        self._layers: dict[str, Layer] = {}
        self._rasters = list(_readers.map(lambda file: Raster(file[1], source.access), source.files))
        self._band_origin = "file names or metadata"
        for (band, _), raster in zip(source.files, self._rasters, strict=True):
            for number, name in enumerate([band] if band and raster.count < 3 else self._name_layers(raster), start=1):
                known = self._layers.get(name)
                if name != "-" and (known is None or abs(raster.grid.transform.a) < abs(known.raster.grid.transform.a)):
                    self._layers[name] = Layer(raster, number)
        self.bands = band_names.ordered(self._layers)
        if not self.bands:
            raise S2btError(f"{self} has no Sentinel-2 band. Give a product, a stack or a folder of band files.")
        self.finest = min((self._layers[b].raster for b in self.bands), key=lambda r: abs(r.grid.transform.a))
        tags = {key.upper(): value for key, value in self.finest.tags.items()}
        tagged = names.facts_in(tags[key].replace(":", "-", 2) for key in _DATE_TAGS if key in tags)
        self.facts = tagged.otherwise(source.facts) if not source.official else source.facts.otherwise(tagged)

    def __str__(self) -> str:
        return self.source.location

    def __enter__(self) -> "Scene":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._samples.clear()
        for raster in self._rasters:
            raster.close()

    @property
    def date(self) -> dt.date | None:
        return self.facts.date

    @property
    def day(self) -> str:
        """The ISO date, or empty."""
        return self.date.isoformat() if self.date else ""

    @property
    def level(self) -> str:
        guess = "L1C" if band_names.CIRRUS in self.bands else "L2A" if self.has_scl else "unknown"
        return self.facts.level or guess

    @property
    def has_scl(self) -> bool:
        return SCL in self._layers

    @property
    def pixel_count(self) -> int:
        return self.finest.grid.height * self.finest.grid.width

    @property
    def georeferenced(self) -> bool:
        return bool(self.finest.grid.crs)

    @property
    def grid(self) -> Grid:
        """The grid of its finest band."""
        if not self.georeferenced:
            raise S2btError(
                f"{self} has no CRS, so it cannot be placed on a map. Export it as a georeferenced GeoTIFF."
            )
        return self.finest.grid

    def _name_layers(self, raster: Raster) -> Sequence[str]:
        named = [band_names.canonical(name) or names.split_band(name)[0] or "-" for name in raster.names]
        masks = [c == ALPHA or n.lower() == "datamask" for c, n in zip(raster.colours, raster.names, strict=True)]
        if found := [name for name in named if name != "-"]:
            if len(set(found)) < len(found):
                raise S2btError(f"{raster} holds a band twice, perhaps for several dates. Export one file a date.")
            return [ALPHA if mask and name == "-" else name for name, mask in zip(named, masks, strict=True)]
        if len(self.hints.bands) == raster.count:
            self._band_origin = "--bands"
            return band_names.parse(self.hints.bands)
        if raster.dtype == np.uint8 and raster.count - masks[-1] == 3 and self._is_alpha(raster, masks[-1]):
            self._band_origin = "three 8-bit layers are red, green and blue"
            return [*band_names.RGB, ALPHA][: raster.count]
        if raster.count == len(band_names.ALL):
            values = raster.sample(range(1, raster.count + 1)).astype(float)
            medians = [np.median(row[row > 0]) if (row > 0).any() else 0 for row in values]
            for order in (band_names.ALL, band_names.EUROSAT):
                if order[int(np.argmin(medians))] == band_names.CIRRUS:
                    self._band_origin = f"the darkest layer, number {np.argmin(medians) + 1}, is {band_names.CIRRUS}"
                    return order
        usual = {4: band_names.TEN_METRE, 10: band_names.LAND, 12: band_names.L2A, 13: band_names.ALL}
        given = f", and --bands names {len(self.hints.bands)}" if self.hints.bands else ""
        raise UnnamedBands(
            f"{raster} has {raster.count} unnamed band{'s' * (raster.count > 1)}{given}. Name them in file order, "
            f"for example --bands={','.join(usual.get(raster.count, band_names.TEN_METRE))}."
        )

    @staticmethod
    def _is_alpha(raster: Raster, claimed: bool) -> bool:
        """GDAL calls any fourth 8-bit layer alpha, even near infrared. A real one is on or off."""
        return not claimed or np.isin(raster.sample([raster.count]), (0, 255)).mean() > 0.95

    def stored_sample(self, band: str) -> np.ndarray:
        """Stored values from all over the scene, NaN for nodata."""
        if band not in self._samples:
            raster = self._layers[band].raster
            layers = {name: layer.number for name, layer in self._layers.items() if layer.raster is raster}
            for name, values in zip(layers, raster.sample(list(layers.values())), strict=True):
                self._samples[name] = np.where(raster.has_value(values, zero=True), values.astype("f4"), np.nan)
        return self._samples[band]

    @functools.cached_property
    def radiometry(self) -> Radiometry:
        raster, declared = self.finest, self.source.declared
        if raster.scale != 1 and not self.source.official:
            scale = round(1 / raster.scale, 3)
            declared = Declared("the file's scale tag", scale, round(raster.offset * scale, 3), may_be_shifted=True)
        elif not declared and (tag := raster.tags.get("BOA_ADD_OFFSET") or raster.tags.get("RADIO_ADD_OFFSET")):
            declared = Declared("the file's offset tag", offset=float(tag))
        elif "(raw)" in raster.href.lower() and raster.dtype.kind == "u":
            declared = Declared("a Copernicus Browser download", float(np.iinfo(raster.dtype).max))
        elif raster.dtype == np.uint8:
            declared = None
        return decide(str(self), self.bands, raster.dtype, declared, self.hints, self.stored_sample)

    def describe(self) -> dict[str, Any]:
        """What was decided about the scene, and why."""
        rule, grid = self.radiometry, self.finest.grid
        medians = {}
        for band, sample in zip(self.bands, _readers.map(self.stored_sample, self.bands), strict=True):
            values = rule.reflectance(sample[None], [band], None, zero=True)
            medians[band] = round(float(np.nanmedian(values)), 4) if np.isfinite(values).any() else None
        from_pixels = set(band_names.TEN_METRE) <= set(self.bands)
        return {
            "name": self.name,
            "bands": list(self.bands),
            "bands_from": self._band_origin,
            "level": self.level,
            "date": self.day or None,
            "crs": grid.crs.to_string() if self.georeferenced else None,
            "size": [grid.width, grid.height],
            "pixel_m": round(grid.pixel_m, 2) if self.georeferenced else None,
            "radiometry": {"scale": round(rule.scale, 3), "offset": rule.offset, "why": rule.why},
            "clouds_from": SCL if self.has_scl else "the pixels" if from_pixels else None,
            "median_reflectance": medians,
        }

    def read(self, grid: Grid | None = None, bands: Sequence[str] = (), rough: bool = False) -> Pixels:
        """Reflectance on `grid`; by default every band on the scene's own. `rough` trades exactness for speed."""
        return self.read_many([grid or self.finest.grid], bands, rough)[0]

    def read_many(self, grids: Sequence[Grid], bands: Sequence[str] = (), rough: bool = False) -> list[Pixels]:
        """Reads file by file and from the top down, so that each block of a file is decoded once."""
        bands = tuple(bands or self.bands)
        band_names.require(self.bands, bands, self, "This")
        rule, zero = self.radiometry, self.source.official
        wanted = [*bands, *(name for name in (SCL, ALPHA) if name in self._layers)]
        stacks = [np.empty((len(wanted), *grid.shape), np.float32) for grid in grids]
        order = sorted(range(len(grids)), key=lambda i: (-grids[i].transform.f, grids[i].transform.c))
        groups: dict[tuple[Raster, bool], list[str]] = {}
        for name in wanted:
            groups.setdefault((self._layers[name].raster, name in bands), []).append(name)

        def fill(raster: Raster, measured: bool) -> None:
            group = groups[raster, measured]
            numbers, places = [self._layers[name].number for name in group], [wanted.index(name) for name in group]

            def decode(values: np.ndarray) -> np.ndarray:
                return rule.reflectance(values, group, raster.nodata, zero) if measured else values.astype(np.float32)

            for i in order:
                # A coarse band on the scene's own lattice repeats its pixels, as providers' stacks do.
                native = (
                    grids[i].crs == raster.grid.crs and abs(grids[i].transform.a / self.finest.grid.transform.a) > 0.99
                )
                how = "nearest" if not measured else "repeat" if native else "smooth"
                stacks[i][places] = raster.read(numbers, grids[i], decode, how, rough)

        list(_readers.map(lambda key: fill(*key), groups))
        return [self._pixels(grid, bands, wanted, stack) for grid, stack in zip(grids, stacks, strict=True)]

    @staticmethod
    def _pixels(grid: Grid, bands: Bands, names: list[str], stack: np.ndarray) -> Pixels:
        values = stack[: len(bands)]
        valid = ~np.isnan(values).any(axis=0) & values.any(axis=0)
        if ALPHA in names:
            valid &= stack[names.index(ALPHA)] > 0
        if not valid.all():
            np.copyto(values, 0, where=~valid)
        with np.errstate(invalid="ignore"):
            scl = np.fmax(stack[names.index(SCL)], 0).astype(np.uint8) if SCL in names else None
        return Pixels(grid, bands, values, valid, scl)


def closed_scene(source: Source, hints: Hints) -> Scene:
    """A scene whose headers have been read, and that holds no file open."""
    with Scene(source, hints) as scene:
        return scene
