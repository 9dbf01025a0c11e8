"""The `s2bt` command. A subcommand imports its libraries only once its flags are parsed, so that help is quick."""

import sys
from collections.abc import Sequence

from s2bt import __version__
from s2bt.cli import learning, mapping, searching, segmenting, surveying
from s2bt.cli.command import run

GROUPS = {
    "Find mats": (surveying.demo, mapping.inspect, surveying.detect, surveying.monitor),
    "Teach a target": (learning.pretrain, learning.train, learning.evaluate, mapping.classify, learning.export),
    "Find look-alikes": (searching.embed, searching.index, searching.search, searching.review, learning.pretrain_text),
    "Class every pixel": (segmenting.train_segmenter, segmenting.segment),
}
COMMANDS = {f.__name__.replace("_", "-"): f for functions in GROUPS.values() for f in functions}


def _usage() -> str:
    lines = ["Usage: s2bt COMMAND [flags]", "", "Find floating aquatic vegetation in Sentinel-2 imagery."]
    for group, functions in GROUPS.items():
        named = ((name, f.__doc__ or "") for name, f in COMMANDS.items() if f in functions)
        lines += ["", f"{group}:", *(f"  {name:17}{about.splitlines()[0]}" for name, about in named)]
    lines += ["", "Make TFRecords:", "  python -m data_prep.eurosat | data_prep.rois | data_prep.scenes"]
    return "\n".join([*lines, "", "`s2bt COMMAND --help` lists a command's flags."])


def main(argv: Sequence[str] | None = None) -> None:
    name, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in COMMANDS:
        run(f"s2bt {name}", COMMANDS[name], rest)
    if name not in ("--help", "-h", "help", "--version"):
        raise SystemExit(f"Error: '{name}' is not a command. Choose from {', '.join(COMMANDS)}.")
    print(f"s2bt {__version__}" if name == "--version" else _usage())
