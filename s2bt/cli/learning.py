"""Commands that make, score and export models."""

from pathlib import Path

from s2bt import bands
from s2bt.cli.command import ENCODER_HELP, REQUIRED, Command
from s2bt.records.options import Augmentation
from s2bt.training.recipes import Head, Pretraining, Schedule

_ONLY_BANDS = "Use only these of the records' bands. Default: all."


def pretrain(command: Command) -> None:
    """Pretrain an encoder with Barlow Twins, without labels.

    By default it adapts the bundled encoder to your records. Run it again to resume after a stop.
    Follow it with `tensorboard --logdir OUT/logs`.
    """
    command.flag("records", REQUIRED, "Record folders, separated by commas.")
    command.flag("out", REQUIRED, "Folder for the encoder.")
    command.flag("bands", (), _ONLY_BANDS)
    recipe = command.settings(Pretraining, "Network and loss")
    schedule, views = command.settings(Schedule, "Schedule"), command.settings(Augmentation, "Augmentation")
    command.parse()
    settings = recipe(), schedule(), views(), bands.parse(command.bands)
    from s2bt.training.pretrain import pretrain

    model = pretrain(command.records.split(","), command.out, *settings)
    command.report({"out": command.out, "history": model.made_from["history"]}, f"Wrote the encoder to {command.out}")


def train(command: Command) -> None:
    """Teach an encoder a target from labelled records.

    The default fits a linear head to the features and band statistics of each labelled region, in seconds.
    """
    command.flag("records", REQUIRED, "Folder of labelled records.")
    command.flag("out", REQUIRED, "Folder for the classifier.")
    command.flag("encoder", None, ENCODER_HELP)
    command.flag("bands", (), _ONLY_BANDS)
    head = command.settings(Head, "Head")
    schedule = command.settings(Schedule, "Schedule, unless --fit=cached", batch_size=32, learning_rate=1e-4)
    views = command.settings(
        Augmentation, "Augmentation, unless --fit=cached", view_size=64, min_area=1.0, max_area=1.0
    )
    command.parse()
    settings = head(), schedule(), views(), bands.parse(command.bands)
    from s2bt.training.classifier import train

    model = train(command.records, command.out, command.encoder, *settings)
    assert model.head
    command.report(
        {"out": command.out, "classes": model.head.classes, "bands": model.head.bands},
        f"Wrote a classifier of {', '.join(model.head.classes)} to {command.out}, from {model.made_from['examples']} "
        f"examples.\nScore it with: s2bt evaluate --model={command.out} --records={command.records}",
    )


def evaluate(command: Command) -> None:
    """Score a classifier or an encoder beside baselines, with plots.

    Labelled regions are cross-validated, holding out whole dates and whole places. On other records a classifier is
    scored on a split, and an encoder gets the probe table: linear, kNN, precision at 10 and few labels.
    """
    command.flag("records", REQUIRED, "Folder of labelled records.")
    command.flag("model", None, ENCODER_HELP)
    command.flag("encoder", None, "The same as --model.")
    command.flag("split", "val", "The split to score, for records that are not regions.")
    command.flag("bands", (), f"For an encoder. {_ONLY_BANDS}")
    command.flag("out", None, "Folder for scores.json and the plots. Default: MODEL/evaluation, or ./evaluation.")
    command.parse()
    from s2bt.report import charts
    from s2bt.training.evaluate import evaluate

    model = command.model or command.encoder
    result = evaluate(model, command.records, command.split, bands.parse(command.bands))
    out = command.out or Path(model if model and Path(model).is_dir() else "", "evaluation")
    charts.write_evaluation(result, out)
    command.report(charts.evaluation_json(result), f"{charts.score_table(result)}\nPlots and scores.json are in {out}")


def export(command: Command) -> None:
    """Export a model for TF Serving, as the next version in a folder."""
    command.flag("out", REQUIRED, "The served model's folder.")
    command.flag("model", None, ENCODER_HELP)
    command.flag("bands", (), "For an encoder, the bands that requests will hold. Default: all that it takes.")
    command.parse()
    from s2bt.inference.export import export

    version = export(command.model, command.out, bands.parse(command.bands))
    command.report({"out": version}, f"Wrote {version}")
