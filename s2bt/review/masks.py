"""Sorting a segmenter's training masks as good, bad, or to be replaced by its prediction."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from s2bt import storage
from s2bt.errors import S2btError
from s2bt.labels.verdicts import FILE, Verdict, Verdicts
from s2bt.segmentation.rounds import PREDICTION, mask_file, picture_file

PAGE = 4
ANSWERS = ("good", "bad", "replace")


class Masks:
    def __init__(self, folder: storage.PathLike) -> None:
        self.folder, manifest = Path(folder), storage.read_manifest(folder, "segmenter")
        if "masks" not in manifest:
            raise S2btError(f"{folder} has kept no masks. Train it with --keep_masks.")
        self.classes, self.colours = (manifest["segmenter"][key] for key in ("classes", "colours"))
        self.rounds, self._images = manifest["masks"]["rounds"], manifest["masks"]["images"]
        self._numbers = {image["stamp"]: number for number, image in enumerate(self._images)}
        self.verdicts = Verdicts(self.folder / FILE)

    def _number(self, item: str) -> int:
        if item not in self._numbers:
            raise S2btError("That mask is not known here. Reload the page.")
        return self._numbers[item]

    def content(self, item: str, layer: str) -> bytes:
        """The `image`, the mask of a round, or the `prediction`."""
        if layer not in ("image", PREDICTION, *self.rounds):
            raise S2btError(f"There is no round called '{layer}'. Reload the page.")
        path = self.folder / (
            picture_file(self._number(item)) if layer == "image" else mask_file(layer, self._number(item))
        )
        if not path.resolve().is_relative_to(self.folder.resolve()):
            raise S2btError(f"{path} leads out of {self.folder}. Train the segmenter again.")
        return path.read_bytes()

    def queued(self, client: str, count: int = PAGE) -> list[str]:
        return self.verdicts.lease(client, self._numbers, count)

    def cards(self, items: Iterable[str]) -> list[dict[str, Any]]:
        given = {verdict.item: verdict for verdict in self.verdicts.of_kind("mask", content=False)}
        return [
            {"item": item, "name": self._images[self._number(item)]["image"], "mask": True}
            | (
                {"answer": given[item].answer, "note": given[item].note}
                if item in given
                else {"answer": None, "note": ""}
            )
            for item in items
        ]

    def answer(self, client: str, item: str, answer: str, note: str = "", shown: str = "") -> None:
        """`shown` is the round that was judged, by default the last. The chosen mask is stored with the answer."""
        if answer not in ANSWERS:
            raise S2btError(f"'{answer}' is no answer for a mask. Give {', '.join(ANSWERS)}.")
        content = self.content(item, PREDICTION if answer == "replace" else shown or self.rounds[-1])
        about = {"image": self._images[self._number(item)]["image"], "classes": self.classes}
        self.verdicts.add(Verdict("mask", item, answer, note, about, content), client)

    def progress(self) -> dict[str, Any]:
        return {
            "masks_left": len(self._numbers.keys() - {v.item for v in self.verdicts.of_kind("mask", content=False)})
        }

    def describe(self) -> dict[str, Any]:
        return {"rounds": self.rounds, "classes": self.classes, "colours": self.colours, "folder": str(self.folder)}
