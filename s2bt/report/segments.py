"""A segmenter's scores as a table, JSON and plots."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from s2bt import storage
from s2bt.report import panels
from s2bt.report.charts import confusion_figure, literal
from s2bt.report.overlays import rgb, tinted

if TYPE_CHECKING:
    from s2bt.segmentation.evaluate import SegmenterScores

_COLUMNS = {
    "accuracy": "accuracy", "kappa": "kappa", "mean_iou": "mean IoU", "mean_f1": "mean F1",
    "pooled_iou": "pooled IoU", "pooled_f1": "pooled F1", "image_f1": "F1 by image",
    "accuracy_with_unlabelled": "accuracy, with unlabelled", "kappa_with_unlabelled": "kappa, with unlabelled",
}  # fmt: skip


def score_table(result: "SegmenterScores") -> str:
    first = result.scores["segmenter"]
    unlabelled = any(first["confusion"][-1])
    rows = {
        title: [each[key] for each in result.scores.values()]
        for key, title in _COLUMNS.items()
        if unlabelled or "_with_" not in key
    }
    for name in first["classes"]:
        for key, title in (("iou", "IoU"), ("f1", "F1")):
            rows[f"{title} of {name[:20]}"] = [
                each["classes"].get(name, {key: 0})[key] for each in result.scores.values()
            ]
    lines = [
        f"On {len(result.images)} held-out images:",
        " " * 30 + "".join(f"{method:>16}" for method in result.scores),
    ]
    return "\n".join(
        lines + [f"  {title:28}" + "".join(f"{value:16.4f}" for value in values) for title, values in rows.items()]
    )


def scores_json(result: "SegmenterScores") -> dict[str, Any]:
    model = result.model
    return {
        "classes": model.spec.classes,
        "parameters": model.parameters,
        "images": result.images,
        "scores": result.scores,
    }


def _curves(history: Sequence[dict[str, float]]) -> Figure:
    figure = Figure((11, 4), layout="constrained")
    epochs = np.arange(len(history)) + 1
    plots = {"Training loss": {"loss": "loss"}, "Held-out crops": {"accuracy": "accuracy", "mean_iou": "mean IoU"}}
    for axes, (title, curves) in zip(figure.subplots(1, 2), plots.items(), strict=True):
        for key, label in curves.items():
            axes.plot(epochs, [each.get(key, np.nan) for each in history], ".-", label=label)
        for epoch in np.flatnonzero(np.diff([each["round"] for each in history])):
            axes.axvline(epoch + 1.5, color="grey", linestyle=":", label="relabelled")
        axes.set(title=title, xlabel="epoch")
        axes.legend(frameon=False)
    return figure


def _draw_examples(path: Path, result: "SegmenterScores") -> None:
    spec, count = result.model.spec, len(result.examples)
    colours, binary = rgb(spec.colours), len(spec.classes) == 2
    columns = [[image, *(tinted(image, mask, colours, binary) for mask in masks)] for image, *masks in result.examples]
    pictures = [picture for row in zip(*columns, strict=True) for picture in row]
    captions = [name for name in ("image", "mask", "prediction") for _ in range(count)]
    panels.draw(path, pictures, "", list(zip(spec.classes, colours, strict=True))[binary:], captions, count, 280)


def write_scores(result: "SegmenterScores", out: storage.PathLike) -> None:
    """`scores.json`, `confusion.png`, `curves.png` and `examples.png`."""
    matrix, classes = np.array(result.scores["segmenter"]["confusion"])[:-1], result.model.spec.classes
    shares = np.rint(100 * matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)).astype(int)
    figures = {
        "confusion": confusion_figure(shares, [literal(name) for name in classes], "% of each labelled class"),
        "curves": _curves(result.model.made_from["history"]),
    }
    with storage.output_folder(out, "evaluation") as output:
        output.path("scores.json").write_text(json.dumps(scores_json(result), indent=1), encoding="utf-8")
        for name, figure in figures.items():
            figure.savefig(output.path(f"{name}.png"), dpi=110)
        _draw_examples(output.path("examples.png"), result)
        output.commit({})
