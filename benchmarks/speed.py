"""Wall time and peak memory of commands on a full-size tile: `python -m benchmarks.speed DATA WORK [WORD...]`.

Each runs in a cold process. WORK keeps the generated tile (1.5 GB) between runs. WORDs pick cases by name.
"""

import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.tiles import NAME, make_tile


def cases(data: Path, work: Path) -> dict[str, list[object]]:
    s2bt, out, found = ["-m", "s2bt"], f"--out={work}/out", dict[str, list[object]]()
    for form, tile in {"COG": work / "cog", "SAFE": work / f"{NAME}.SAFE"}.items():
        found[f"{form}: plain NDVI and MNDWI script"] = [Path(__file__).with_name("plain.py"), tile, work / "plain.tif"]
        for count in (4, 40):
            found[f"{form}: detect, {count} sites"] = [
                *s2bt,
                "detect",
                tile,
                f"--sites={work}/sites{count}.geojson",
                out,
            ]
        found[f"{form}: detect, no sites"] = [*s2bt, "detect", tile, out]
        found[f"{form}: data_prep.rois, 140 regions"] = [
            "-m",
            "data_prep.rois",
            f"--labels={work}/rois.csv",
            f"--scenes={tile}",
            out,
        ]
    return found | {
        "COG: index": [*s2bt, "index", work / "cog", out],
        "inspect, a small file": [*s2bt, "inspect", data / "scenes/parana/sen2cor/20230511.tif"],
        "--help": [*s2bt, "--help"],
        "demo": [*s2bt, "demo", out],
    }


def main(data: Path, work: Path, words: list[str]) -> None:
    # In a process of its own, because a child's peak memory starts at its parent's.
    maker = multiprocessing.Process(target=make_tile, args=(data, work))
    maker.start()
    maker.join()
    for name, arguments in cases(data, work).items():
        if all(word in name for word in words):
            shutil.rmtree(work / "out", ignore_errors=True)
            started = time.perf_counter()
            process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            seconds, outcome = time.perf_counter() - started, "  FAILED" * bool(status)
            print(f"{name:42}{seconds:7.1f} s{usage.ru_maxrss / 1e6:6.2f} GB{outcome}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
