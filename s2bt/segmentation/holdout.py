"""Holding out whole images and places."""

import collections
import hashlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import shapely

from s2bt.errors import S2btError, listing
from s2bt.segmentation.dataset import Piece

HELD_SHARE = 0.15
log = logging.getLogger(__name__)


def _held_out(pieces: Sequence[Piece], names: Sequence[str]) -> set[str]:
    if names:
        wanted = {name.casefold().strip("/") for name in names}
        parts = [{*Path(key := p.key.casefold()).parts, Path(key).stem, key} & wanted for p in pieces]
        if unknown := wanted.difference(*parts):
            raise S2btError(f"--holdout={listing(sorted(unknown))} names no folder or image of the data.")
        return {piece.key for piece, found in zip(pieces, parts, strict=True) if found}
    places = collections.defaultdict(list)
    several = len({Path(piece.key).parent for piece in pieces}) > 2
    for piece in pieces:
        places[str(Path(piece.key).parent) if several else piece.key].append(piece)
    held: set[str] = set()
    sizes = {name: sum(piece.window.height * piece.window.width for piece in each) for name, each in places.items()}
    for name in sorted(places, key=lambda name: (sizes[name], hashlib.sha256(name.encode()).digest()))[:-1]:
        if len(held) < HELD_SHARE * len(pieces):
            held |= {piece.key for piece in places[name]}
    return held


def split_pieces(pieces: Sequence[Piece], holdout: Sequence[str]) -> list[Piece]:
    """Puts each piece in a split. One that overlaps a piece held out here is not trained on: its split is empty."""
    if tuple(holdout) == ("none",):
        return [replace(piece, split="train") for piece in pieces]
    if not holdout and any(piece.split in ("val", "test") for piece in pieces):
        return [replace(piece, split=piece.split or "train") for piece in pieces]
    held = _held_out(pieces, holdout)
    outlines = {piece.key: piece.window.outline() for piece in pieces if piece.window.crs}
    away = shapely.union_all([outlines[key] for key in held if key in outlines])
    split = []
    for piece in pieces:
        share = outlines[piece.key].intersection(away).area / outlines[piece.key].area if piece.key in outlines else 0
        own = piece.split if piece.split == "test" else "train"
        split.append(replace(piece, split="val" if piece.key in held or share > 0.9 else own if share < 0.01 else ""))
    if not holdout and not any(piece.split == "train" for piece in split):
        log.warning("The images all overlap, so none is held out.")
        return split_pieces(pieces, ["none"])
    return split
