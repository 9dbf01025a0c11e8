"""Search hits as a contact sheet."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from s2bt import storage
from s2bt.report import panels
from s2bt.retrieval.search import Hit, Query
from s2bt.retrieval.store import Store

SHEET_HITS = 59


def write_contact_sheet(store: Store, query: Query, hits: Sequence[Hit], out: storage.PathLike) -> Path:
    """The query, then the first hits."""
    tiles = [(query.thumbnail, "query")] * bool(query.thumbnail)
    for rank, hit in enumerate(hits[:SHEET_HITS], start=1):
        place = Path(hit.id).name[-20:] if hit.lon is None else f"{hit.lon:.4f}, {hit.lat:.4f}"
        tiles.append((store.thumbnail(hit.row), f"{rank}.  {hit.score:.2f}  {hit.date or ''}\n{place}"))
    pictures = [np.asarray(Image.open(io.BytesIO(thumbnail))) for thumbnail, _ in tiles]
    columns = min(max(len(tiles), 1), 6 if len(tiles) <= 24 else 10)
    with storage.output_file(out) as partial:
        panels.draw(partial, pictures, captions=[caption for _, caption in tiles], columns=columns, side=192)
    return Path(out)
