"""`python -m data_prep.eurosat`."""

import sys

from s2bt.cli.command import REQUIRED, Command, run
from s2bt.cli.preparing import OUT_HELP, report_records
from s2bt.records.options import EuroSat


def main(command: Command) -> None:
    """Turn EuroSAT, RGB or 13-band, into TFRecords in its standard splits."""
    command.flag("out", REQUIRED, OUT_HELP)
    source = command.settings(EuroSat, "Source")
    command.parse()
    from s2bt.records.eurosat import records_from_eurosat

    report_records(command, records_from_eurosat(command.out, source()))


if __name__ == "__main__":
    run("python -m data_prep.eurosat", main, sys.argv[1:])
