"""One day's scenes as one image of an area, so that a pixel in two tiles or products counts once."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from s2bt import bands as band_names
from s2bt.bands import SWIR1
from s2bt.detection import cover
from s2bt.errors import S2btError
from s2bt.grid import Grid
from s2bt.imagery.clouds import Sky
from s2bt.imagery.scene import Scene


class SceneFailed(S2btError):
    def __init__(self, scene: Scene, error: S2btError) -> None:
        super().__init__(str(error))
        self.scene = scene


@dataclass(frozen=True)
class Patch:
    values: np.ndarray  # Green, red and NIR reflectance.
    swir: np.ndarray | None
    seen: np.ndarray
    valid: np.ndarray  # Has data, even if that is a cloud.


class Mosaic:
    def __init__(self, scenes: Sequence[Scene], grid: Grid, swir: bool = True) -> None:
        # Pixels that need no resampling come first, then L2A.
        self.scenes = sorted(scenes, key=lambda scene: (scene.grid.crs != grid.crs, scene.level != "L2A", scene.name))
        self.swir = swir and all(SWIR1 in scene.bands for scene in scenes)
        self.grid = grid
        self._skies: dict[Scene, Sky] = {}
        self._lock = threading.Lock()

    def read(self, window: Grid) -> Patch:
        """Each pixel comes from the first scene that sees it."""
        bands = (*cover.BANDS, SWIR1) if self.swir else cover.BANDS
        merged: tuple[np.ndarray, ...] = ()
        for scene in self.scenes:
            if len(self.scenes) > 1 and not scene.grid.touches(window.outline()):
                continue
            try:
                band_names.require(scene.bands, cover.BANDS, scene, "Detection")
                with self._lock:
                    if scene not in self._skies:
                        self._skies[scene] = Sky(scene, self.grid)
                pixels = scene.read(window, bands)
            except S2btError as error:
                raise SceneFailed(scene, error) from None
            seen = self._skies[scene].observed(pixels)
            if merged:
                better = (seen & ~merged[1]) | ~merged[2]
                merged = np.where(better, pixels.values, merged[0]), merged[1] | seen, merged[2] | pixels.valid
            else:
                merged = pixels.values, seen, pixels.valid
            if merged[1].all():
                break
        blank = np.zeros(window.shape, bool)
        values, seen, valid = merged or (np.zeros((len(bands), *window.shape), np.float32), blank, blank)
        return Patch(values[:3], values[3] if self.swir else None, seen, valid)
