"""What extra bands add to an encoder's own features: `python -m benchmarks.bands EUROSAT_MS MATS [ENCODER]`.

Both are record sets: the 13-band EuroSAT chips, and labelled regions with four bands.
"""

import sys

import numpy as np
from sklearn.model_selection import RepeatedStratifiedKFold

from s2bt import bands
from s2bt.evaluation import metrics, probes, splits
from s2bt.evaluation.fitting import fit_head
from s2bt.inference.embed import run_on_records
from s2bt.inference.forward import Forward
from s2bt.models.folder import Model, load_model
from s2bt.records.store import RecordSet

SETS = (bands.ordered(bands.RGB), bands.TEN_METRE, bands.LAND, bands.L2A, bands.ALL)


def land_cover(model: Model, chips: RecordSet, only: bands.Bands) -> dict[str, float]:
    """Probes in %, cross-validated over every chip: the val split alone has only 59."""
    forward = Forward(model, chips.bands, chips.folder, only=only)
    parts = [run_on_records(forward, chips, split) for split in chips.counts]
    x, y = (np.concatenate([part[key] for part in parts]) for key in ("outputs", "label"))
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=4, random_state=0).split(x, y)
    scores = [probes.probe(x[train], y[train], x[test], y[test], few=())[0] for train, test in folds]
    return {name: round(100 * float(np.mean([each[name] for each in scores])), 1) for name in scores[0]}


def main(eurosat: str, mats: str, encoder: str | None = None) -> None:
    model, chips, regions = load_model(encoder), RecordSet.open(eurosat), RecordSet.open(mats)
    for only in SETS:
        print(len(only), "bands:", land_cover(model, chips, only))
    for only in SETS[:2]:
        rows = run_on_records(Forward(model, regions.bands, mats, only=only), regions, "train")
        x, y, right = rows["outputs"], rows["label"], 0
        for train, test in splits.by_group(rows["date"]):
            right += (
                metrics.decide(fit_head(x[train], y[train], 2, rows["date"][train]).probabilities(x[test])) == y[test]
            ).sum()
        print(len(only), f"bands, mats on held-out dates: {100 * right / len(y):.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
