"""Pictures of class maps, and a segmenter's scores as a table, JSON and plots."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from s2bt import storage
from s2bt.report.charts import confusion_figure, literal

if TYPE_CHECKING:
    from s2bt.segmentation.evaluate import SegmenterScores

_COLUMNS = {
    "accuracy": "accuracy", "kappa": "kappa", "mean_iou": "mean IoU", "mean_f1": "mean F1",
    "pooled_iou": "pooled IoU", "pooled_f1": "pooled F1", "image_f1": "F1 by image",
    "accuracy_with_unlabelled": "accuracy, with unlabelled", "kappa_with_unlabelled": "kappa, with unlabelled",
}  # fmt: skip


def _over(picture: np.ndarray, classes: np.ndarray, colours: Sequence[str], clear_first: bool) -> np.ndarray:
    """The classes' colours over the picture in grey. What has no class stays grey."""
    table, opacity = np.zeros((256, 3), np.float32), np.zeros((256, 1), np.float32)
    table[: len(colours)] = [list(bytes.fromhex(colour)) for colour in colours]
    opacity[clear_first : len(colours)] = 0.7
    return (
        picture.mean(axis=-1, keepdims=True, dtype=np.float32) * (1 - opacity[classes]) + (table * opacity)[classes]
    ).astype(np.uint8)


def _legend(figure: Figure, labels: Sequence[str], colours: Sequence[str], skip: int) -> None:
    handles = [Patch(color=f"#{colour}", label=literal(label)) for label, colour in zip(labels, colours, strict=True)]
    figure.legend(handles=handles[skip:], loc="outside lower center", ncols=min(len(handles), 5), frameon=False)


def draw_map(
    path: Path,
    title: str,
    pictures: Sequence[np.ndarray],
    classes: np.ndarray,
    labels: Sequence[str],
    colours: Sequence[str],
    clear_first: bool,
) -> None:
    """The pictures side by side, then the classes over the first."""
    panels = [*pictures, _over(pictures[0], classes, colours, clear_first)]
    height = float(np.clip(13 / len(panels) * classes.shape[0] / classes.shape[1], 2.5, 9))
    figure = Figure((13, height + 0.8), layout="constrained")
    figure.suptitle(literal(title))
    for axes, panel in zip(figure.subplots(1, len(panels)), panels, strict=True):
        axes.imshow(panel)
        axes.set_axis_off()
    _legend(figure, labels, colours, clear_first)
    figure.savefig(path, dpi=110, pil_kwargs={"compress_level": 1})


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
    panels = {"Training loss": {"loss": "loss"}, "Held-out crops": {"accuracy": "accuracy", "mean_iou": "mean IoU"}}
    for axes, (title, curves) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for key, label in curves.items():
            axes.plot(epochs, [each.get(key, np.nan) for each in history], ".-", label=label)
        for epoch in np.flatnonzero(np.diff([each["round"] for each in history])):
            axes.axvline(epoch + 1.5, color="grey", linestyle=":", label="relabelled")
        axes.set(title=title, xlabel="epoch")
        axes.legend(frameon=False)
    return figure


def _examples(result: "SegmenterScores") -> Figure:
    spec, binary = result.model.spec, len(result.model.spec.classes) == 2
    figure = Figure((2.6 * len(result.examples) + 0.4, 8.2), layout="constrained")
    for column, (picture, *masks) in zip(
        figure.subplots(3, len(result.examples), squeeze=False).T, result.examples, strict=True
    ):
        panels = [picture, *(_over(picture, mask, spec.colours, binary) for mask in masks)]
        for axes, panel, title in zip(column, panels, ("image", "mask", "prediction"), strict=True):
            axes.imshow(panel)
            axes.set(xticks=[], yticks=[], ylabel=title * axes.get_subplotspec().is_first_col())
    _legend(figure, spec.classes, spec.colours, binary)
    return figure


def write_scores(result: "SegmenterScores", out: storage.PathLike) -> None:
    """`scores.json`, `confusion.png`, `curves.png` and `examples.png`."""
    matrix, classes = np.array(result.scores["segmenter"]["confusion"])[:-1], result.model.spec.classes
    shares = np.rint(100 * matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)).astype(int)
    figures = {
        "confusion": confusion_figure(shares, [literal(name) for name in classes], "% of each labelled class"),
        "curves": _curves(result.model.made_from["history"]),
        "examples": _examples(result),
    }
    with storage.output_folder(out, "evaluation") as output:
        output.path("scores.json").write_text(json.dumps(scores_json(result), indent=1), encoding="utf-8")
        for name, figure in figures.items():
            figure.savefig(output.path(f"{name}.png"), dpi=110)
        output.commit({})
