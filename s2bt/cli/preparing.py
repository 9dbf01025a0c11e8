"""What the `data_prep` commands share."""

from typing import TYPE_CHECKING

from s2bt.cli.command import Command

if TYPE_CHECKING:
    from s2bt.records.store import RecordSet

OUT_HELP = "Folder for the TFRecords and their manifest."


def report_records(command: Command, records: "RecordSet") -> None:
    counts = ", ".join(f"{count:,} {split}" for split, count in records.counts.items())
    classes = f"\nClasses: {', '.join(records.classes)}" if records.classes else ""
    command.report(
        {"out": command.out, "counts": records.counts, "bands": records.bands, "classes": records.classes},
        f"Wrote {counts} chips to {command.out}\nBands: {', '.join(records.bands)}{classes}",
    )
