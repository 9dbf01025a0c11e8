"""Dates as people write them. Whether the day or the month comes first is settled by evidence, never by habit."""

import datetime as dt
import re
from collections.abc import Collection, Sequence

from s2bt.labels.cells import folded
from s2bt.labels.hints import ORDERS

_MONTHS = ("jan ene", "feb", "mar", "apr abr", "may", "jun", "jul", "aug ago", "sep set", "oct", "nov", "dec dic")
_MONTH = {name: number for number, names in enumerate(_MONTHS, start=1) for name in names.split()}
_TIME = re.compile(r"(?<=\d)(T\d{6}.*|[T ,]+\d\d?:\d\d.*)$")

Readings = dict[str, dt.date]  # The date under each order that makes it a real one.


def readings(text: str) -> Readings:
    text = _TIME.sub("", text.strip())
    if re.fullmatch(r"4[2-9]\d{3}(\.\d+)?|5\d{4}(\.\d+)?", text):  # A spreadsheet's day count, from 2015 on.
        return dict.fromkeys(ORDERS, dt.date(1899, 12, 30) + dt.timedelta(int(float(text))))
    numbers = re.findall(r"\d+", re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text))
    months = [_MONTH[word[:3]] for word in map(folded, re.findall(r"[^\W\d]+", text)) if word[:3] in _MONTH]
    if months and len(numbers) == 2:
        year, day = numbers if len(numbers[0]) == 4 else numbers[::-1]
        parts = dict.fromkeys(ORDERS, (year, str(months[-1]), day))
    elif len(numbers) != 3:
        return {}
    elif len(numbers[0]) == 4:
        parts = dict.fromkeys(ORDERS, (numbers[0], numbers[1], numbers[2]))
    else:
        parts = {"dmy": (numbers[2], numbers[1], numbers[0]), "mdy": (numbers[2], numbers[0], numbers[1])}
    found = {}
    for order, (year, month, day) in parts.items():
        try:
            found[order] = dt.date(int(year) + 2000 * (len(year) == 2), int(month), int(day))
        except (ValueError, OverflowError):
            continue
    return found


def possible_orders(
    column: Sequence[Readings], named: Sequence[dt.date | None], at_hand: Collection[dt.date]
) -> list[str]:
    """The orders left by the column itself, then by the dates in its rows' product names, then by the scenes."""
    left = list(ORDERS)
    tests = (
        lambda order: sum(order in row for row in column),
        lambda order: sum(row.get(order) == date for row, date in zip(column, named, strict=True) if date),
        lambda order: all(row.get(order) in at_hand for row in column if row),
    )
    for support in tests:
        best = max(support(order) for order in left)
        left = [order for order in left if support(order) == best]
    return left
