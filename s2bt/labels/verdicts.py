"""What people have decided in `s2bt review`, in SQLite: an answer is on the disk before it is acknowledged.

Answers are only ever added. The last one on an item counts, and undoing it brings back the one before.
"""

import contextlib
import json
import sqlite3
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from s2bt.errors import S2btError

FILE = "review.sqlite"
FORMAT = 1
APPLICATION = 0x73326274  # "s2bt"
LEASE_S = 120  # An item whose holder has not been heard from for this long goes back to the queue.
_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS verdicts (
    number INTEGER PRIMARY KEY, undone INTEGER NOT NULL, client TEXT NOT NULL, time REAL NOT NULL, kind TEXT NOT NULL,
    item TEXT NOT NULL, answer TEXT NOT NULL, note TEXT NOT NULL, about TEXT NOT NULL, content BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS leases (item TEXT PRIMARY KEY, client TEXT NOT NULL, until REAL NOT NULL);
PRAGMA application_id = {APPLICATION};
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_CURRENT = "number IN (SELECT max(number) FROM verdicts WHERE NOT undone GROUP BY item)"


@dataclass(frozen=True)
class Verdict:
    kind: str  # region or mask.
    item: str
    answer: str  # Of a region: yes, no or skip. Of a mask: good, bad or replace.
    note: str
    about: dict[str, Any]  # Enough to use the answer without the index or the model that it was given on.
    content: bytes = b""  # The mask that was chosen.


class Verdicts:
    """Safe across threads and processes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as db:
            version, owner = (db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("user_version", "application_id"))
            if owner != APPLICATION and db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                raise S2btError(f"{path} is another program's database. Move it, or use another --out.")
            if version > FORMAT:
                raise S2btError(f"{path} has format {version}, and this s2bt reads up to {FORMAT}. Upgrade s2bt.")
            if not version:
                db.executescript(_TABLES)

    @contextlib.contextmanager
    def _open(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            with contextlib.closing(sqlite3.connect(self.path, timeout=30, isolation_level=None)) as db:
                db.executescript("PRAGMA synchronous = EXTRA; PRAGMA trusted_schema = OFF;" + "BEGIN IMMEDIATE" * write)
                yield db
                db.commit()
        except sqlite3.OperationalError as error:
            raise S2btError(
                f"Nothing was saved: cannot use {self.path} ({error}). Check the free space and the permissions."
            ) from None
        except sqlite3.DatabaseError as error:
            raise S2btError(f"{self.path} is damaged ({error}). Restore it from a copy.") from None

    def of_kind(self, kind: str, content: bool = True) -> list[Verdict]:
        """The answers that count, oldest first."""
        columns = "item, answer, note, about, iif(?, content, x'')"
        query = f"SELECT {columns} FROM verdicts WHERE kind = ? AND {_CURRENT} ORDER BY number"
        with self._open() as db:
            rows = db.execute(query, (content, kind))
            return [Verdict(kind, item, said, note, json.loads(about), mask) for item, said, note, about, mask in rows]

    def version(self) -> tuple[int, int]:
        """Changes with every answer and every undo."""
        with self._open() as db:
            return db.execute("SELECT count(*), total(undone) FROM verdicts").fetchone()

    def add(self, verdict: Verdict, client: str) -> None:
        row = (verdict.kind, verdict.item, verdict.answer, verdict.note, json.dumps(verdict.about), verdict.content)
        with self._open(write=True) as db:
            db.execute("INSERT INTO verdicts VALUES (NULL, 0, ?, ?, ?, ?, ?, ?, ?, ?)", (client, time.time(), *row))

    def last(self, client: str) -> tuple[float, int, str] | None:
        """The time, number and item of the answer that `undo` would take back."""
        query = "SELECT time, number, item FROM verdicts WHERE client = ? AND NOT undone ORDER BY number DESC"
        with self._open() as db:
            return db.execute(query, (client,)).fetchone()

    def undo(self, number: int) -> None:
        with self._open(write=True) as db:
            db.execute("UPDATE verdicts SET undone = 1 WHERE number = ?", (number,))

    def lease(self, client: str, items: Iterable[str], count: int) -> list[str]:
        """The first `count` items that have no answer and that nobody else holds. The client gives up any others."""
        with self._open(write=True) as db:
            db.execute("DELETE FROM leases WHERE client = ? OR until < ?", (client, time.time()))
            query = "SELECT item FROM leases UNION SELECT item FROM verdicts WHERE NOT undone"
            taken, held = {item for (item,) in db.execute(query)}, list[str]()
            for item in items if count else ():
                if item not in taken:
                    taken.add(item)
                    held.append(item)
                    if len(held) == count:
                        break
            db.executemany(
                "INSERT INTO leases VALUES (?, ?, ?)", [(item, client, time.time() + LEASE_S) for item in held]
            )
        return held

    def renew(self, client: str) -> list[str]:
        """Keeps what the client still holds, and returns it."""
        with self._open(write=True) as db:
            query = "UPDATE leases SET until = ? WHERE client = ? RETURNING item"
            return [item for (item,) in db.execute(query, (time.time() + LEASE_S, client)).fetchall()]
