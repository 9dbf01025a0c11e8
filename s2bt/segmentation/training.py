"""`train-segmenter`: from a folder of images and masks to a model, in rounds if the masks are weak."""

import dataclasses
import functools
import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from s2bt import progress, storage
from s2bt.bands import Bands, with_differences
from s2bt.errors import S2btError, listing
from s2bt.imagery.source import Hints
from s2bt.labels.hints import RegionHints
from s2bt.models.folder import Model, Segmenter, load_model, load_segmenter, stage_segmenter
from s2bt.models.spec import SegmenterSpec
from s2bt.models.weights import Weights
from s2bt.records.store import Example, write_records
from s2bt.segmentation import weak
from s2bt.segmentation.baseline import fit_baseline
from s2bt.segmentation.crops import crops
from s2bt.segmentation.dataset import Piece, find_pieces, stamp
from s2bt.segmentation.fitting import fit_segmenter
from s2bt.segmentation.holdout import split_pieces
from s2bt.segmentation.images import Image
from s2bt.segmentation.legend import UNLABELLED, Legend, find_legend
from s2bt.segmentation.options import SEGMENTER_SCHEDULE, Layout, Refining, Segmenting
from s2bt.segmentation.predict import Predictor
from s2bt.segmentation.rounds import Rounds, reviewed_masks
from s2bt.training import loop
from s2bt.training.recipes import Schedule

SAMPLE = 100_000  # Pixels for the statistics and the baseline.
log = logging.getLogger(__name__)


def _bands(pieces: Sequence[Piece]) -> Bands:
    """Those that all the images have. Unnamed layers must be alike in number and type."""
    first = pieces[0].image
    shared = tuple(band for band in first.bands if all(band in piece.image.bands for piece in pieces))
    for image in (piece.image for piece in pieces):
        unlike = (len(image.bands), image.raster.dtype) != (len(first.bands), first.raster.dtype)
        if not set(image.bands) & set(first.bands) or not shared or (unlike and not (image.scene and first.scene)):
            raise S2btError(
                f"{image} has {listing(image.bands)} ({image.raster.dtype}), and {first} has {listing(first.bands)} "
                f"({first.raster.dtype}). Give images of one kind."
            )
    return shared


class _Lesson:
    """The pieces, and the masks that the training pieces have in the current round."""

    def __init__(self, pieces: Sequence[Piece], legend: Legend, rounds: Rounds, fixed: dict[str, np.ndarray]) -> None:
        self.legend, self.rounds, self.fixed, self.bands = legend, rounds, fixed, _bands(pieces)
        self.train = [piece for piece in pieces if piece.split == "train"]
        scored = [piece for piece in pieces if piece.mask]
        self._numbers = {piece.key: number for number, piece in enumerate(self.train)}
        self.held = [p for p in scored if p.split == "val"] or [p for p in scored if p.split == "test"]

    def relabel(self, name: str, change: Callable[[Piece, np.ndarray, np.ndarray], np.ndarray]) -> None:
        """Starts a round. A mask that a person has sorted stays as it was chosen."""
        for number, piece in enumerate(progress.bar(self.train, f"Masks: {name}", unit="image")):
            values, seen = piece.pixels(self.bands)
            chosen = self.fixed.get(stamp(values))
            self.rounds.save(name, number, change(piece, values, seen) if chosen is None else chosen)
        self.rounds.names.append(name)

    def predicted(self, predictor: Predictor, piece: Piece, values: np.ndarray, seen: np.ndarray) -> np.ndarray:
        return weak.relabel(predictor.logits(values), self.current(piece), seen)

    def current(self, piece: Piece) -> np.ndarray:
        return self.rounds.load(self.rounds.names[-1], self._numbers[piece.key])

    def sample(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[str]]:
        """Labelled pixels from all over, their classes, each band's largest value, and the pieces' stamps."""
        random, total = np.random.default_rng(0), sum(np.prod(piece.window.shape) for piece in self.train)
        pixels, labels, peak, stamps = [], [], np.zeros(len(self.bands), np.float32), []
        for piece in self.train:
            values, mask = piece.pixels(self.bands)[0], self.current(piece)
            known = np.flatnonzero(mask != UNLABELLED)
            chosen = np.unravel_index(random.permutation(known)[: SAMPLE * mask.size // total + 1], mask.shape)
            pixels.append(values[chosen])
            labels.append(mask[chosen])
            peak = np.maximum(peak, np.abs(values).max(axis=(0, 1)))
            stamps.append(stamp(values))
        if len(np.unique(np.concatenate(labels))) < 2:
            raise S2btError("The training masks hold fewer than two classes. Add images, or give another --holdout.")
        return np.concatenate(pixels), np.concatenate(labels), peak, stamps

    def examples(self, how: Segmenting, unit: np.ndarray, digest: Any) -> Iterator[Example]:
        for piece in progress.bar([*self.train, *self.held], "Crops", unit="image"):
            values, seen = piece.pixels(self.bands)
            if piece.split == "train":
                labels = self.current(piece)
                digest.update(labels.tobytes())
                yield from crops(piece.key, values / unit, labels, "train", how.stored, how.stride or how.crop)
            else:
                yield from crops(
                    piece.key, values / unit, piece.labels(self.legend, seen), "val", how.stored, how.stored
                )


def _start(how: Segmenting, encoder: storage.PathLike | Model | None) -> Model | None:
    if how.network not in ("resnet", "pspnet"):
        if encoder:
            raise S2btError(f"--network={how.network} takes no encoder. Give --network=resnet, or leave out --encoder.")
        return None
    model = load_model(encoder)
    if model.encoder.dense or max(model.encoder.pooled) < 3:
        raise S2btError("A segmenter needs a ResNet encoder of three stages or more. Give another --encoder.")
    return model


def train_segmenter(
    data: storage.PathLike,
    out: storage.PathLike,
    how: Segmenting = Segmenting(),
    schedule: Schedule = SEGMENTER_SCHEDULE,
    layout: Layout = Layout(),
    refining: Refining = Refining(),
    hints: Hints = Hints(),
    table_hints: RegionHints = RegionHints(),
    encoder: storage.PathLike | Model | None = None,
) -> Segmenter:
    """Trains on the images under `data`, but for those held out. Running it again resumes it."""
    pieces, side = find_pieces(data, layout, table_hints, lambda source: Image(source, hints, layout.raw))
    pieces, base = split_pieces(pieces, layout.holdout), _start(how, encoder)
    if not (train := [piece for piece in pieces if piece.split == "train"]):
        raise S2btError(f"Every image of {data} is held out. Add some to train on, or give another --holdout.")
    radar = any(piece.radar for piece in train)
    if radar and (lacking := [piece.key for piece in train if not piece.radar]):
        raise S2btError(
            f"{listing(lacking)} has no radar image, as the others have. Add it, or give --radar= to use masks."
        )
    # Radar's masks are 0 and 1, and the others are then only scored against.
    taught = train if radar else [piece for piece in pieces if piece.mask]
    masks = [mask for piece in taught if (mask := piece.radar or piece.mask)]
    legend = find_legend(masks, (piece.codes(weak=radar) for piece in progress.bar(taught, "Classes")), layout)
    if refining.refine != "none" and len(legend.classes) != 2:
        raise S2btError(f"--refine needs two classes, and the masks have {len(legend.classes)}. Give --refine=none.")
    keep = refining.keep_masks or radar or refining.refine != "none" or refining.rounds > 0
    with storage.output_folder(out, "segmenter") as output:
        fixed = reviewed_masks(Path(refining.reviewed or out), legend.classes, required=bool(refining.reviewed))
        lesson = _Lesson(pieces, legend, Rounds(output, legend.colours, keep or bool(fixed)), fixed)
        bands, first = lesson.bands, train[0].image
        log.info("%d images to train on, and %d held out.", len(train), sum(p.split != "train" for p in pieces))
        log.info("Bands: %s. Classes: %s.", ", ".join(bands), ", ".join(legend.classes))
        lesson.relabel("given", lambda piece, _, seen: piece.labels(legend, seen, weak=True))
        if refining.refine != "none":
            lesson.relabel(
                refining.refine, lambda piece, values, _: weak.refine(values, bands, lesson.current(piece), refining)
            )
        pixels, labels, peak, stamps = lesson.sample()
        features = with_differences(pixels, bands).astype(float)
        mean, std = features.mean(axis=0), features.std(axis=0) + 1e-3 * np.abs(features).mean(axis=0) + 1e-9
        spec = SegmenterSpec(
            how.network, bands, tuple(mean.tolist()), tuple(std.tolist()), legend.classes, legend.numbers,
            legend.colours, how.width, how.crop, first.scene is None, base.encoder if base else None,
        )  # fmt: skip
        settings = {key: value for part in (how, schedule, refining) for key, value in dataclasses.asdict(part).items()}
        made_from: dict[str, Any] = {
            "settings": settings | {"encoder": base and base.identity, "reviewed": len(fixed.keys() & {*stamps})},
            "imagery": dataclasses.asdict(hints) | {"dtype": first.raster.dtype.name},
            "layout": dataclasses.asdict(layout) | {"masks": [Path(name).name for name in layout.masks]},
            "polygons": dataclasses.asdict(table_hints),
            "legend": dataclasses.asdict(legend),
            "piece": side,
            "trained_on": stamps + [stamp(piece.pixels(bands)[0]) for piece in pieces if not piece.split],
            "held_out": [piece.key for piece in lesson.held],
        }
        unit = np.maximum(peak, 1e-9) / np.float32(3)  # Records hold values up to 3.2767.
        weights: Weights = base.weights if base else {}
        history = []
        for number in range(refining.rounds + 1):
            if number:
                predictor = Predictor(Segmenter(spec, weights), brief=True)
                lesson.relabel(f"model{number}", functools.partial(lesson.predicted, predictor))
            digest = hashlib.sha256(repr(stamps).encode())
            examples = lesson.examples(how, unit, digest)
            records = write_records(output.work(f"records{number}"), examples, bands, {}, side=how.stored)
            identity = [made_from["settings"], bands, digest.hexdigest()]
            weights, epochs = fit_segmenter(
                spec, weights, records, unit, how, schedule, identity, output.folder, number
            )
            history += [scores | {"round": number} for scores in epochs]
        weights |= fit_baseline((features - mean) / std, labels, len(legend.classes))
        model = Segmenter(spec, weights, made_from | {"history": history})
        kept = lesson.rounds.stage(model, lesson.train, stamps)
        output.commit(stage_segmenter(model, output) | kept)
        loop.finish(output.folder)
    return load_segmenter(out)
