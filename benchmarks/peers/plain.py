"""The analyst's script: NDVI and MNDWI over a whole tile. `python benchmarks/peers/plain.py FOLDER OUT.tif`."""

import sys
from pathlib import Path

import numpy as np
import rasterio


def main(folder: Path, out: Path) -> None:
    bands = {}
    for name in ("B11", "B03", "B04", "B08"):
        with rasterio.open(next(folder.rglob(f"*_{name}_*"))) as dataset:
            values = (dataset.read(1).astype(np.float32) - 1000) / 10000
            bands[name] = values.repeat(2, 0).repeat(2, 1) if name == "B11" else values
            grid = {
                "crs": dataset.crs,
                "transform": dataset.transform,
                "height": dataset.height,
                "width": dataset.width,
            }
    with np.errstate(all="ignore"):
        green = (bands["B08"] - bands["B04"]) / (bands["B08"] + bands["B04"]) > 0.4
        water = (bands["B03"] - bands["B11"]) / (bands["B03"] + bands["B11"]) > 0.1
    with rasterio.open(out, "w", "GTiff", count=1, dtype="uint8", compress="deflate", **grid) as dataset:
        dataset.write(green.view(np.uint8) + 2 * water.view(np.uint8), 1)
    print(f"{(green & water).sum() / 100} ha")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
