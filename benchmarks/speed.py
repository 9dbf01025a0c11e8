"""Every feature's time and peak memory, beside its peer: `python -m benchmarks.speed DATA WORK [WORD...]`.

Each case runs in a cold process. WORK keeps the generated inputs (12 GB) and the peers' environment between runs.
WORDs pick the groups whose names hold one of them. All of them take about 45 minutes on two cores.
"""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks import features, usual
from benchmarks.inputs import LABELS
from benchmarks.tiles import NAME
from s2bt import machine

PEERS = Path(__file__).with_name("peers")
PYTHON: list[object] = [sys.executable, "-m"]


@dataclass(frozen=True)
class Case:
    name: str
    command: list[object]
    unit: str = ""  # Of the figure that it prints last. Without one, it is timed from outside.
    fresh: Path | None = None  # An output to remove first.
    cold: bool = False  # Whether to empty s2bt's cache first.


Groups = dict[str, tuple[list[str], list[Case]]]  # By title: the inputs to make, and the cases.


def comparisons(data: Path, work: Path) -> Groups:
    """The peer comes first. Without bfloat16 in the CPU, PyTorch would emulate it, so float32 stands in for it."""
    peer, out, best = work / "peers/bin/python", work / "out", "bf16" if machine.bfloat16() else "fp32"

    def ours(name: str, *flags: object, out: Path = out) -> Case:
        return Case(name, [*PYTHON, *flags, f"--out={out}"], fresh=out)

    def rate(name: str, unit: str, function: str, *words: object) -> Case:
        return Case(name, [*PYTHON, "benchmarks.rates", function, work, *words], unit)

    def torch(job: str, *how: str) -> Case:
        return Case("PyTorch, {}, channels {}".format(*how), [peer, PEERS / "resnet.py", job, *how], "images/s")

    def detect(tile: Path) -> list[Case]:
        return [
            Case("a plain NDVI and MNDWI script", [peer, PEERS / "plain.py", tile, work / "plain.tif"]),
            *(ours(f"{n} sites", "s2bt", "detect", tile, f"--sites={work}/sites{n}.geojson") for n in (4, 40)),
            ours("no sites", "s2bt", "detect", tile),
        ]

    def search(count: int) -> tuple[list[str], list[Case]]:
        faiss = Case("faiss", [peer, PEERS / "neighbours.py", work / f"index{count}"], "ms")
        return ["eurosat", f"index{count}"], [faiss, rate("Index.search", "ms", "search", count)]

    index = ours("s2bt index", "s2bt", "index", work / "cog", out=work / "tile_index")
    review = [rate(f"a {what} in review", "ms", "review", what) for what in ("click", "refit")]
    forward = [rate(f"{which} encoder", "images/s", "forward", which) for which in ("default", "paper")]
    steps = [rate(f"s2bt's {part}", "images/s", "pretraining", part) for part in ("step", "input")]
    segment = ours("s2bt segment", "s2bt", "segment", work / "delta.tif", f"--model={work}/mangrove")
    first = replace(segment, name="s2bt segment, converting", cold=True)
    return {
        "forward pass": ([], [torch("forward", best, "last"), *forward]),
        "index and review of a tile": (["tile"], [rate("stock Keras", "s", "stock_keras"), index, *review]),
        "pretraining": (["eurosat"], [torch("pretrain", best, "last"), torch("pretrain", "fp32", "first"), *steps]),
        "search of 100 thousand": search(100_000),
        "search of a million": search(1_000_000),
        "regions from zips": (["zips"], [
            Case("EOReader", [peer, PEERS / "regions.py", data / LABELS, work / "zips"], "s"),
            ours("data_prep.rois", "data_prep.rois", f"--labels={data / LABELS}", f"--scenes={work}/zips"),
        ]),
        "detect on COG": (["tile"], detect(work / "cog")),
        "detect on SAFE": (["tile"], detect(work / f"{NAME}.SAFE")),
        "segment 10,000 pixels square": (["delta"], [rate("model.predict", "s", "predict"), first, segment]),
        "start-up": ([], [
            Case("--help", [*PYTHON, "s2bt", "--help"]),
            Case("inspect", [*PYTHON, "s2bt", "inspect", data / "scenes/parana/sen2cor/20230511.tif"]),
            ours("demo", "s2bt", "demo"),
        ]),
    }  # fmt: skip


def interfaces(data: Path, work: Path, catalog: str) -> Groups:
    groups: Groups = {}
    for scale in features.SCALES:
        for name, feature in features.features(data, work, scale, catalog).items():
            out, cold = feature.out, name == "monitor"
            command = [*PYTHON, *["s2bt"] * ("." not in name), *feature.words, *[f"--out={out}"] * bool(out)]
            function = [*PYTHON, "benchmarks.features", name, data, work, scale, catalog]
            cases = groups.setdefault(f"feature {name}", (list(feature.needs), []))[1]
            cases += (
                Case(f"x{scale}, command", command, "", out, cold),
                Case(f"x{scale}, Python", function, "s", out, cold),
            )
    return groups


def measure(case: Case, cache: Path) -> str:
    for folder in filter(None, [case.fresh, cache if case.cold else None]):
        shutil.rmtree(folder, ignore_errors=True)
    started, environment = time.perf_counter(), os.environ | {"S2BT_CACHE": str(cache)}
    process = subprocess.Popen(list(map(str, case.command)), stdout=subprocess.PIPE, text=True, env=environment)
    assert process.stdout
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        return f"  {case.name:34}FAILED"
    figure = float(printed.split()[-1]) if case.unit else time.perf_counter() - started
    return f"  {case.name:34}{figure:9.2f} {case.unit or 's':9}{usage.ru_maxrss / 1e6:6.2f} GB"


def main(data: Path, work: Path, words: list[str]) -> None:
    work.mkdir(parents=True, exist_ok=True)
    if not (work / "peers").exists():
        subprocess.run([sys.executable, "-m", "venv", work / "peers"], check=True)
        subprocess.run([work / "peers/bin/pip", "install", "-q", "-r", PEERS / "requirements.txt"], check=True)
    with usual.catalogue(work) as catalog:
        for title, (inputs, cases) in (comparisons(data, work) | interfaces(data, work, catalog)).items():
            if words and not any(word in title for word in words):
                continue
            for name in (name for name in inputs if not (work / f"{name}.made").exists()):
                subprocess.run([sys.executable, "-m", "benchmarks.inputs", name, data, work], check=True)
                (work / f"{name}.made").touch()
            print(title, flush=True)
            for case in cases:
                print(measure(case, work / "cache"), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), Path(sys.argv[2]).absolute(), sys.argv[3:])
