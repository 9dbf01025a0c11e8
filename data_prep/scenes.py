"""`python -m data_prep.scenes`."""

import sys

from s2bt.cli.command import REQUIRED, Command, run
from s2bt.cli.preparing import OUT_HELP, report_records
from s2bt.imagery.source import Hints


def main(command: Command) -> None:
    """Cut imagery into unlabelled TFRecords, to pretrain on.

    An input is a scene, a folder of scenes or of images, or an .npy array of chips (with --bands and --scale).
    """
    command.flag("out", REQUIRED, OUT_HELP)
    command.flag("stride", 64, "Pixels between a scene's chips.")
    hints = command.settings(Hints, "Imagery")
    command.scheduler_flag()
    inputs = command.parse("SCENE...")
    from s2bt.records.prepare import records_from_scenes

    report_records(command, records_from_scenes(inputs, command.out, hints(), command.stride, command.scheduler))


if __name__ == "__main__":
    run("python -m data_prep.scenes", main, sys.argv[1:])
