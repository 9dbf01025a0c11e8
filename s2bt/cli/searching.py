"""Commands that turn imagery into vectors and search them."""

import dataclasses
import datetime as dt
import os
import sys
from collections.abc import Callable
from typing import Any

from s2bt.cli.command import REQUIRED, Command
from s2bt.errors import S2btError
from s2bt.imagery.source import Hints


def limits(command: Command) -> Callable[[], tuple[dt.date | None, dt.date | None, Any]]:
    """Declares the flags that narrow an index. The result gives the first date, the last, and the area."""
    section = "Only these chips"
    command.flag("since", None, "From this date on.", section=section)
    command.flag("until", None, "Up to this date.", section=section)
    command.flag("bbox", None, "Centred in west,south,east,north, in degrees.", section=section)
    command.flag("sites", None, "Centred in the outlines of this file.", section=section)

    def values() -> tuple[dt.date | None, dt.date | None, Any]:
        from s2bt.labels.sites import area_of

        return command.date("since"), command.date("until"), area_of(command.sites, command.bbox)

    return values


def embed(command: Command) -> None:
    """Write a vector for each image in a folder, or each chip of a scene."""
    command.flag("out", REQUIRED, "An .npz file, with the arrays ids, embeddings, lon, lat and date.")
    command.encoder_flag()
    command.flag("stride", 64, "Pixels between a scene's chips.")
    hints = command.settings(Hints, "Imagery")
    inputs = command.parse("FOLDER_OR_SCENE...")
    if not command.out.endswith(".npz"):
        raise S2btError(f"--out={command.out} must end in .npz.")
    from s2bt.inference.embed import embed

    count, width = embed(inputs, command.out, command.encoder, hints(), command.stride)["embeddings"].shape
    command.report({"out": command.out, "count": count}, f"Wrote {count:,} vectors of {width} numbers to {command.out}")


def index(command: Command) -> None:
    """Index scenes or images for search. Running it again adds."""
    command.flag("out", REQUIRED, "Folder of the index.")
    command.encoder_flag()
    command.flag("stride", 0, "Pixels between a scene's chips. Default: 32, or 64 for a scene over 1,600 km².")
    command.scheduler_flag()
    hints = command.settings(Hints, "Imagery")
    inputs = command.parse("FOLDER_OR_SCENE...")
    from s2bt.retrieval.build import build_index

    count = int(
        build_index(inputs, command.out, command.encoder, hints(), command.stride, command.scheduler).alive.sum()
    )
    command.report({"out": command.out, "count": count}, f"{command.out} holds {count:,} chips.")


def search(command: Command) -> None:
    """Find look-alikes of a place, an image or a text in an index."""
    command.flag("index", REQUIRED, "Folder of the index.")
    command.flag("lon", None, "Longitude of an indexed place.", float)
    command.flag("lat", None, "Its latitude.", float)
    command.flag("date", None, "Its date. Default: the latest.")
    command.flag("image", None, "An image to search with, in place of --lon and --lat.")
    command.flag("text", None, "Words to search with, in an index whose encoder is from `s2bt pretrain-text`.")
    command.flag("k", 10, "How many hits.")
    within = limits(command)
    command.flag("out", None, "A .png contact sheet of the hits. Default: INDEX/hits.png, and none with --json.")
    command.flag("encoder", None, "Refuse an index that this encoder did not make. An index carries its own.")
    hints = command.settings(Hints, "Imagery, for --image")
    command.parse()
    place = [value for value in (command.lon, command.lat) if value is not None]
    if len(place) == 1 or bool(place) + bool(command.image) + (command.text is not None) != 1:
        raise S2btError("Give one query: --lon with --lat, or --image, or --text.")
    if command.out and not command.out.lower().endswith(".png"):
        raise S2btError(f"--out={command.out} must end in .png.")
    from s2bt.retrieval.search import Index

    opened = Index(command.index, command.encoder)
    if command.text is not None:
        query = opened.described(command.text)
    elif command.image:
        query = opened.like(command.image, hints())
    else:
        query = opened.at(command.lon, command.lat, command.date("date"))
    hits = opened.search(query, command.k, *within())
    lines = [f"{'score':>6}  {'lon':>10}  {'lat':>9}  {'date':10}  id"]
    for hit in hits:
        where = "" if hit.lon is None else f"{hit.lon:10.5f}  {hit.lat:9.5f}"
        lines.append(f"{hit.score:6.3f}  {where:21}  {hit.date or '':10}  {hit.id}")
    if command.out or not command.json:
        from s2bt.report.hits import write_contact_sheet

        sheet = write_contact_sheet(opened.store, query, hits, command.out or opened.store.folder / "hits.png")
        lines.append(f"Contact sheet: {sheet}")
    command.report([dataclasses.asdict(hit) for hit in hits], "\n".join(lines))


def review(command: Command) -> None:
    """Label in the browser: click an example, judge its look-alikes, save a classifier.

    The same page sorts the mats that `detect` found, and a segmenter's masks. Several people can work at once.
    """
    command.flag("index", None, "Folder of an index from `s2bt index`.")
    command.flag("port", 8765, "The port, or 0 for any free one.")
    command.flag("mats", None, "An output folder of `detect` or `monitor`, whose mats to queue.")
    command.flag("masks", None, "Folder of a segmenter that kept its masks, to sort them.")
    command.flag("out", None, "Folder for review.sqlite, classifier/ and labels/. Default: the index's.")
    command.flag("host", "127.0.0.1", "The address to listen on. Any other than loopback needs the token in the link.")
    command.flag("token", "", "That token. Default: S2BT_TOKEN, or a random one.")
    within = limits(command)
    command.parse()
    from s2bt.review.server import open_review, serve

    def ready(link: str) -> None:
        command.report({"url": link}, f"Open {link}\nEach answer is saved at once. Ctrl-C stops the app.")
        sys.stdout.flush()

    opened = open_review(command.index, command.out, command.mats, command.masks, within())
    serve(opened, command.port, command.host, command.token or os.environ.get("S2BT_TOKEN", ""), ready)
