"""Chips by EOReader, region by region, as the paper cuts them: `python regions.py LABELS.csv ZIPS`.

It cuts every EVERYth region, and prints the seconds that all would take.
"""

import csv
import sys
import tempfile
import time
from pathlib import Path

import geopandas
import shapely
from eoreader import bands
from eoreader.reader import Reader

EVERY = 20
NAMES = "CA BLUE GREEN RED VRE_1 VRE_2 VRE_3 NIR NARROW_NIR WV SWIR_1 SWIR_2"


def main(labels: Path, zips: Path) -> None:
    with labels.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    started = time.perf_counter()
    for row in rows[::EVERY]:
        with tempfile.TemporaryDirectory() as scratch:
            product = Reader().open(zips / row["NOMBRE_FICHERO"], output_path=scratch)
            centre = geopandas.GeoSeries([shapely.from_wkt(row["POLYGON"]).centroid], crs=4326).to_crs(product.crs())
            window = geopandas.GeoDataFrame(geometry=centre.buffer(320, cap_style="square"))
            chip = product.load([getattr(bands, name) for name in NAMES.split()], pixel_size=10, window=window)
            assert len(chip.compute()) == 12
    print((time.perf_counter() - started) * len(rows) / len(rows[::EVERY]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
