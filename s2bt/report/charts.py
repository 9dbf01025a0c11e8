"""An evaluation as a text table, JSON and plots."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from s2bt import storage

if TYPE_CHECKING:
    from s2bt.training.evaluate import Evaluation

TSNE_POINTS = 1500


def literal(text: str) -> str:
    """Text that Matplotlib will not read as mathematics."""
    return text.replace("$", r"\$")


def score_table(evaluation: "Evaluation") -> str:
    lines = []
    for held_out, methods in evaluation.scores.items():
        first = next(iter(methods.values()))
        probes = [name for name in first.get("probes", ()) if name != "linear"]
        lines.append(f"\nOn {held_out} ({first['count']} examples), in %, with 95% intervals:")
        lines.append(
            f"  {'':18}{'linear accuracy' if probes else 'accuracy':>20}{'F1':>20}"
            + "".join(f"{name:>16}" for name in probes)
        )
        for method, scores in methods.items():
            cells = [
                "{:.1f} ({:.1f}-{:.1f})".format(*np.multiply([scores[k], *scores[f"{k}_interval"]], 100))
                for k in ("accuracy", "f1")
            ]
            lines.append(
                f"  {method:18}{cells[0]:>20}{cells[1]:>20}"
                + "".join(f"{100 * scores['probes'][name]:16.1f}" for name in probes)
            )
    return "\n".join([*lines, "", *evaluation.notes]).strip()


def confusion_figure(matrix: np.ndarray, classes: Sequence[str], title: str) -> Figure:
    side = 3.5 + 0.4 * len(classes)
    figure = Figure((side, side), layout="constrained")
    axes = figure.subplots()
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Greens", vmin=0, vmax=1)
    for row, column in np.argwhere(matrix):
        axes.text(
            column, row, matrix[row, column], ha="center", va="center", color="w" if shares[row, column] > 0.6 else "k"
        )
    axes.set_xticks(range(len(classes)), classes, rotation=40, ha="right")
    axes.set_yticks(range(len(classes)), classes)
    axes.set(xlabel="predicted", ylabel="labelled", title=title)
    return figure


def _tsne(vectors: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> Figure:
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    chosen = np.random.default_rng(0).permutation(len(vectors))[:TSNE_POINTS]
    reduced = PCA(min(50, *vectors[chosen].shape), random_state=0).fit_transform(vectors[chosen])
    points = TSNE(perplexity=min(30, (len(chosen) - 1) / 3), max_iter=500, random_state=0).fit_transform(reduced)
    figure = Figure((8.5, 6), layout="constrained")
    axes = figure.subplots()
    for label in np.unique(labels):
        name = classes[int(label)] if label == int(label) else f"weak label {label:.2g}"
        x, y = points[labels[chosen] == label].T
        axes.scatter(x, y, s=14, alpha=0.8, linewidths=0, label=name)
    axes.set(title="t-SNE of the features", xticks=[], yticks=[])
    figure.legend(loc="outside right center", frameon=False, markerscale=2)
    return figure


def _few_labels(methods: dict[str, Any]) -> Figure:
    figure = Figure((6.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for method, scores in methods.items():
        curve = {
            int(name.removeprefix("labels_")): 100 * v
            for name, v in scores["probes"].items()
            if name.startswith("labels_")
        }
        axes.semilogx(list(curve), list(curve.values()), "o-", label=method)
        axes.set_xticks(list(curve), [str(count) for count in curve])
    axes.set(xlabel="labels", ylabel="accuracy, %", title="Linear probe with few labels")
    axes.minorticks_off()
    axes.legend(frameon=False)
    return figure


def evaluation_json(evaluation: "Evaluation") -> dict[str, Any]:
    return {"classes": evaluation.classes, "scores": evaluation.scores, "notes": evaluation.notes}


def write_evaluation(evaluation: "Evaluation", out: storage.PathLike) -> None:
    """`scores.json`, `confusion.png`, `tsne.png` and, for an encoder, `few_labels.png`."""
    held_out, methods = next(iter(evaluation.scores.items()))
    first, classes = next(iter(methods.values())), [literal(name) for name in evaluation.classes]
    with storage.output_folder(out, "evaluation") as output:
        output.path("scores.json").write_text(json.dumps(evaluation_json(evaluation), indent=1), encoding="utf-8")
        confusion_figure(np.array(first["confusion"]), classes, f"On {held_out}").savefig(
            output.path("confusion.png"), dpi=110
        )
        _tsne(evaluation.vectors, evaluation.labels, classes).savefig(output.path("tsne.png"), dpi=110)
        if "probes" in first:
            _few_labels(methods).savefig(output.path("few_labels.png"), dpi=110)
        output.commit({})
