"""The training masks of each round, kept for a person to sort, and the masks that come back from that.

`masks/<round>/<n>.png` is a palette PNG of class positions, with 255 for unlabelled. `masks/images/<n>.jpg` is its
picture, and `masks/prediction/<n>.png` what the final model makes of it.
"""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from s2bt import progress, storage
from s2bt.errors import S2btError
from s2bt.imagery.pictures import jpeg
from s2bt.labels import verdicts
from s2bt.models.folder import Segmenter
from s2bt.segmentation.dataset import Piece
from s2bt.segmentation.legend import UNLABELLED
from s2bt.segmentation.predict import Predictor, picture

PREDICTION = "prediction"


def mask_file(name: str, number: int) -> str:
    return f"masks/{name}/{number:06}.png"


def picture_file(number: int) -> str:
    return f"masks/images/{number:06}.jpg"


class Rounds:
    def __init__(self, output: storage.Output, colours: Sequence[str], keep: bool) -> None:
        self.output, self.keep, self.names = output, keep, list[str]()
        self._path = output.path if keep else output.work
        self._palette = bytes.fromhex("".join(colours)).ljust(768, b"\x80")

    def save(self, name: str, number: int, labels: np.ndarray) -> None:
        image = Image.fromarray(labels.astype(np.uint8))
        image.putpalette(self._palette)
        image.save(self._path(mask_file(name, number)), compress_level=1, transparency=UNLABELLED)

    def load(self, name: str, number: int) -> np.ndarray:
        with Image.open(self._path(mask_file(name, number))) as image:
            return np.asarray(image)

    def stage(self, model: Segmenter, pieces: Sequence[Piece], stamps: Sequence[str]) -> storage.Manifest:
        """Adds the pictures and predictions, and returns the manifest's fields."""
        if not self.keep:
            return {}
        predictor = Predictor(model, brief=True)
        for number, piece in enumerate(progress.bar(pieces, "Predictions", unit="image")):
            values, seen = piece.pixels(model.spec.bands)
            self.save(PREDICTION, number, np.where(seen, predictor.logits(values).argmax(axis=-1), UNLABELLED))
            self.output.path(picture_file(number)).write_bytes(jpeg(picture(values, model.spec)))
        listed = [{"image": piece.key, "stamp": stamp} for piece, stamp in zip(pieces, stamps, strict=True)]
        return {"masks": {"rounds": self.names, "images": listed}}


def reviewed_masks(folder: Path, classes: Sequence[str], required: bool) -> dict[str, np.ndarray]:
    """By its image's stamp, each mask that a person chose. A bad one is all unlabelled."""
    if not (folder / verdicts.FILE).exists():
        if required:
            raise S2btError(f"No mask of {folder} has been sorted. Run `s2bt review --masks={folder}` first.")
        return {}
    masks = {}
    for verdict in verdicts.Verdicts(folder / verdicts.FILE).of_kind("mask"):
        if verdict.about["classes"] != list(classes):
            raise S2btError(f"The masks sorted in {folder} have other classes. Use another --out or --reviewed.")
        with Image.open(io.BytesIO(verdict.content)) as image:
            labels = np.asarray(image)
        masks[verdict.item] = np.full_like(labels, UNLABELLED) if verdict.answer == "bad" else labels
    return masks
