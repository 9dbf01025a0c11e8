"""Every feature's time and peak memory, beside its peer: `python -m benchmarks.speed DATA WORK [WORD...]`.

Each case runs in a cold process. WORK keeps the generated inputs (12 GB) and the peers' environment between runs.
WORDs pick the groups whose names hold one of them. All of them take about 40 minutes on two cores.
"""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks import features
from benchmarks.inputs import LABELS
from benchmarks.tiles import NAME

PEERS = Path(__file__).with_name("peers")


@dataclass(frozen=True)
class Case:
    name: str
    command: list[object]
    unit: str = ""  # Of the figure that it prints last. Without one, it is timed from outside.
    fresh: Path | None = None  # An output to remove first.


def comparisons(data: Path, work: Path) -> dict[str, tuple[list[str], list[Case]]]:
    """Each group's inputs and cases, the peer first. A case is run twice where it may have to convert a network."""
    python, peer, out = [sys.executable, "-m"], work / "peers/bin/python", work / "out"

    def ours(name: str, *flags: object, out: Path = out) -> Case:
        return Case(name, [*python, *flags, f"--out={out}"], fresh=out)

    def rate(name: str, unit: str, function: str, *words: object) -> Case:
        return Case(name, [*python, "benchmarks.rates", function, work, *words], unit)

    def torch(job: str, precision: str) -> Case:
        return Case(f"PyTorch, {precision}", [peer, PEERS / "resnet.py", job, precision], "images/s")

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
    forward = [rate(f"{which} encoder", "images/s", "forward", which) for which in ("default", "paper")]
    pretraining = [rate(f"s2bt's {part}", "images/s", "pretraining", part) for part in ("step", "input")]
    segment = ours("s2bt segment", "s2bt", "segment", work / "delta.tif", f"--model={work}/mangrove")
    return {
        "forward pass": ([], [torch("forward", "bf16"), *forward]),
        "index of a tile": (["tile"], [rate("stock Keras, forward alone", "s", "stock_keras"), index, index]),
        "review of a tile": (["tile"], [index, *(rate(what, "ms", "review", what) for what in ("click", "refit"))]),
        "pretraining": (["eurosat"], [torch("pretrain", "bf16"), torch("pretrain", "fp32"), *pretraining]),
        "search of 100 thousand": search(100_000),
        "search of a million": search(1_000_000),
        "regions from zips": (["zips"], [
            Case("EOReader", [peer, PEERS / "regions.py", data / LABELS, work / "zips"], "s"),
            ours("data_prep.rois", "data_prep.rois", f"--labels={data / LABELS}", f"--scenes={work}/zips"),
        ]),
        "detect on COG": (["tile"], detect(work / "cog")),
        "detect on SAFE": (["tile"], detect(work / f"{NAME}.SAFE")),
        "segment 10,000 pixels square": (["delta"], [rate("model.predict", "s", "predict"), segment, segment]),
        "start-up": ([], [
            Case("--help", [*python, "s2bt", "--help"]),
            Case("inspect", [*python, "s2bt", "inspect", data / "scenes/parana/sen2cor/20230511.tif"]),
            ours("demo", "s2bt", "demo"),
        ]),
    }  # fmt: skip


def interfaces(data: Path, work: Path) -> dict[str, tuple[list[str], list[Case]]]:
    groups: dict[str, tuple[list[str], list[Case]]] = {}
    for scale in features.SCALES:
        for name, (words, *_) in features.features(data, work, scale).items():
            out = words.pop() if name != "inspect" else None
            command = [sys.executable, "-m", name if "." in name else "s2bt", *words, *[f"--out={out}"] * bool(out)]
            function = [sys.executable, "-m", "benchmarks.features", name, data, work, scale]
            fresh = Path(str(out)) if out else None
            cases = [Case(f"x{scale}, command", command, fresh=fresh), Case(f"x{scale}, Python", function, "s", fresh)]
            groups.setdefault(f"feature {name}", ([], []))[1].extend(cases)
    return groups


def measure(case: Case) -> str:
    if case.fresh:
        shutil.rmtree(case.fresh, ignore_errors=True)
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, case.command)), stdout=subprocess.PIPE, text=True)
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
    groups = comparisons(data, work) | interfaces(data, work)
    groups = {name: group for name, group in groups.items() if not words or any(word in name for word in words)}
    if not (work / "x10").exists():
        features.lay_out(data, work)
    for title, (inputs, cases) in groups.items():
        for name in (name for name in inputs if not (work / f"{name}.made").exists()):
            subprocess.run([sys.executable, "-m", "benchmarks.inputs", name, data, work], check=True)
            (work / f"{name}.made").touch()
        print(title, flush=True)
        for case in cases:
            print(measure(case), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), Path(sys.argv[2]).absolute(), sys.argv[3:])
