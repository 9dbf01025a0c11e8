"""A segmenter's scores on images that it was not trained on, beside simpler ways."""

import collections
import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from s2bt import progress, storage
from s2bt.errors import S2btError
from s2bt.imagery.source import Hints
from s2bt.labels.hints import RegionHints
from s2bt.models.folder import Segmenter, load_segmenter
from s2bt.models.spec import from_json
from s2bt.segmentation import scores
from s2bt.segmentation.baseline import baseline_classes
from s2bt.segmentation.dataset import find_pieces, stamp
from s2bt.segmentation.images import Image
from s2bt.segmentation.legend import UNLABELLED, Legend
from s2bt.segmentation.options import Layout
from s2bt.segmentation.predict import Predictor, picture

EXAMPLES = 6


@dataclass(frozen=True)
class SegmenterScores:
    model: Segmenter
    images: list[str]
    scores: dict[str, dict[str, Any]]  # By method: see `scores.summarise`.
    examples: list[tuple[np.ndarray, np.ndarray, np.ndarray]]  # Picture, mask and prediction.


def evaluate_segmenter(
    model: storage.PathLike | Segmenter,
    data: storage.PathLike,
    split: str = "val",
    masks: str = "",
    hints: Hints = Hints(),
) -> SegmenterScores:
    """Scores `data`'s folders called `split`, else its test folders, else all; never an image that was trained on."""
    model = load_segmenter(model)
    spec, made = model.spec, model.made_from
    layout, legend = Layout(**from_json(made["layout"])), Legend(**from_json(made["legend"]))
    layout = dataclasses.replace(layout, masks=(masks,)) if masks else layout
    pieces, _ = find_pieces(
        data,
        layout,
        RegionHints(**made["polygons"]),
        lambda source: Image.for_model(source, model, hints),
        made["piece"],
    )
    chosen = next((named for name in (split, "test") if (named := [p for p in pieces if p.split == name])), pieces)
    chosen = [piece for piece in chosen if piece.mask]
    predictor, trained, count = Predictor(model, brief=True), set(made["trained_on"]), len(spec.classes)
    tallies, images, examples = collections.defaultdict(list), [], list[Any]()
    for piece in progress.bar(chosen, "Scoring", unit="image"):
        values, seen = piece.pixels(spec.bands)
        if stamp(values) in trained:
            continue
        truth = legend.positions(piece.codes(), f"The mask of {piece.image}")
        found = {
            "segmenter": predictor.logits(values).argmax(axis=-1),
            "pixel baseline": baseline_classes(model, values),
        }
        found |= {"radar labels": legend.positions(piece.codes(weak=True))} if piece.radar else {}
        for method, classes in found.items():
            tallies[method].append(scores.tally(truth[seen], classes[seen], count))
        images.append(piece.key)
        if len(examples) < EXAMPLES and (len(images) - 1) % max(len(made["held_out"]) // EXAMPLES, 1) == 0:
            small = np.s_[:: max(truth.shape) // 600 + 1, :: max(truth.shape) // 600 + 1]
            predicted = np.where(seen, found["segmenter"], UNLABELLED)
            examples.append((picture(values[small], spec), truth[small], predicted[small]))
    if not any(each[:-1].any() for each in tallies["segmenter"]):
        raise S2btError(f"{data} has no labelled image that the segmenter was not trained on. Give other images.")
    summaries = {method: scores.summarise(each, spec.classes) for method, each in tallies.items()}
    return SegmenterScores(model, images, summaries, examples)
