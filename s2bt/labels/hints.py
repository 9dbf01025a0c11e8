"""What a user can say about a table that does not say it itself."""

from dataclasses import dataclass

from s2bt.options import Options, option

ORDERS = ("dmy", "mdy")


@dataclass(frozen=True)
class TableHints(Options):
    crs: str = option("", "CRS of a table's coordinates, such as EPSG:25829. Default: the file's, or lon/lat.")
    layer: str = option("", "The layer or sheet to read, where a file has several.")


@dataclass(frozen=True)
class RegionHints(TableHints):
    label_column: str = option("", "The column of labels, if its heading is not a usual one.")
    date_order: str = option("auto", "Whether 1-2-2023 is day first or month first.", choices=("auto", *ORDERS))
