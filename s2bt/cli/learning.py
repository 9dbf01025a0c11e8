"""Commands that make, score and export models."""

from pathlib import Path

from s2bt import bands, storage
from s2bt.cli.command import REQUIRED, Command
from s2bt.errors import S2btError
from s2bt.imagery.source import Hints
from s2bt.inference.options import NAME
from s2bt.records.options import Augmentation
from s2bt.text.options import Matching, Pairing
from s2bt.training.recipes import HEAD_SCHEDULE, HEAD_VIEWS, TEXT_SCHEDULE, TEXT_VIEWS, Head, Pretraining, Schedule

_LABELLED = "Labelled records, a folder with a folder of images for each class, or a CSV of class and image."
_ONLY_BANDS = "Use only these of the records' bands. Default: all."


def pretrain(command: Command) -> None:
    """Pretrain an encoder with Barlow Twins, without labels.

    By default it adapts the bundled encoder to your records. Run it again to resume after a stop.
    Follow it with `tensorboard --logdir OUT/logs`. With TF_CONFIG it runs on several machines.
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


def pretrain_text(command: Command) -> None:
    """Match an encoder to texts, so that its index can be searched by words.

    --pairs is a JSONL or CSV of `image` and `text` (or `captions`), with an optional `split`; a CSV of embedding
    file, image file and crop size; or, with --scenes, a table of articles: title, lat, lon and text.
    """
    command.flag("pairs", REQUIRED, "The file of pairs, or of geolocated articles.")
    command.flag("out", REQUIRED, "Folder for the encoder.")
    command.flag("scenes", None, "Scenes or georeferenced chips to join the articles to.")
    how, pairing = command.settings(Matching, "Model and loss"), command.settings(Pairing, "Pairs")
    schedule = command.settings(Schedule, "Schedule", TEXT_SCHEDULE)
    views, hints = command.settings(Augmentation, "Augmentation", TEXT_VIEWS), command.settings(Hints, "Imagery")
    command.parse()
    settings = how(), pairing(), schedule(), views(), hints()
    from s2bt.training.text import pretrain_text

    made = pretrain_text(command.pairs, command.out, [command.scenes] if command.scenes else [], *settings).made_from
    skipped = "".join(f"\nLeft out, {cause}: {count:,}" for cause, count in made["skipped"].items())
    command.report(
        {"out": command.out} | {key: made[key] for key in ("pairs", "texts", "skipped", "history")},
        f"Wrote the encoder to {command.out}, from {made['pairs']:,} images and {made['texts']:,} texts.{skipped}",
    )


def train(command: Command) -> None:
    """Teach an encoder a target from labelled records.

    The default fits a linear head to the features and band statistics of each labelled region, in seconds.
    """
    command.flag("records", REQUIRED, _LABELLED)
    command.flag("out", REQUIRED, "Folder for the classifier.")
    command.encoder_flag()
    command.flag("bands", (), _ONLY_BANDS)
    head = command.settings(Head, "Head")
    schedule = command.settings(Schedule, "Schedule, unless --fit=cached", HEAD_SCHEDULE)
    views = command.settings(Augmentation, "Augmentation, unless --fit=cached", HEAD_VIEWS)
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
    """Score a classifier, an encoder or a segmenter beside baselines, with plots.

    Labelled regions are cross-validated, holding out whole dates and whole places. On other records a classifier is
    scored on a split, and an encoder gets the probe table: linear, kNN, precision at 10 and few labels. A segmenter is
    scored on the images in --data that it was not trained on.
    """
    command.flag("records", None, _LABELLED)
    command.flag("data", None, "For a segmenter, a folder of images and masks.")
    command.flag("masks", "", "For a segmenter, the name of the mask folders or a mask file. Default: as in training.")
    command.encoder_flag("model")
    command.flag("split", "val", "The split to score, for records that are not regions.")
    command.flag("bands", (), "For an encoder, only these of the records' bands. For a segmenter, unnamed layers.")
    command.flag("out", None, "Folder for scores.json and the plots. Default: MODEL/evaluation, or ./evaluation.")
    command.parse()
    model, data, named = command.model, command.records or command.data, bands.parse(command.bands)
    if not data:
        raise S2btError("Give --records, or for a segmenter --data. See `s2bt evaluate --help`.")
    out = command.out or Path(model if model and Path(model).is_dir() else "", "evaluation")
    if model and storage.kind_of(model) == "segmenter":
        from s2bt.report import segments
        from s2bt.segmentation.evaluate import evaluate_segmenter

        scores = evaluate_segmenter(model, data, command.split, command.masks, Hints(named))
        segments.write_scores(scores, out)
        found, table = segments.scores_json(scores), segments.score_table(scores)
    else:
        from s2bt.report import charts
        from s2bt.training.evaluate import evaluate

        result = evaluate(model, data, command.split, named)
        charts.write_evaluation(result, out)
        found, table = charts.evaluation_json(result), charts.score_table(result)
    command.report(found, f"{table}\nPlots and scores.json are in {out}")


def export(command: Command) -> None:
    """Export a model for TF Serving, as the next version in a folder.

    It takes a classifier, an encoder or a segmenter, and writes the server's configs and a compose file beside it.
    """
    command.flag("out", REQUIRED, "The served model's folder.")
    command.encoder_flag("model")
    command.flag("bands", (), "For an encoder, the bands that requests will hold. Default: all that it takes.")
    command.flag("name", NAME, "What the server calls the model.")
    command.parse()
    from s2bt.inference.export import docker_line, export

    version = export(command.model, command.out, bands.parse(command.bands), command.name)
    line = docker_line(command.out, command.name)
    command.report({"out": version, "docker": line}, f"Wrote {version}. Serve it with compose.yaml there, or:\n{line}")
