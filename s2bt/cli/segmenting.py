"""Commands that give every pixel a class."""

import collections
import dataclasses

from s2bt.cli.command import REQUIRED, Command
from s2bt.imagery.source import Hints
from s2bt.labels.hints import RegionHints
from s2bt.segmentation.options import SEGMENTER_SCHEDULE, Layout, Outputs, Refining, Segmenting
from s2bt.training.recipes import Schedule


def train_segmenter(command: Command) -> None:
    """Train a network that gives each pixel a class, from images and masks.

    --data holds folders called images and masks, at any depth. A mask has its image's name, and is class numbers,
    colours or polygons. Start from --config=mangrove, landcover or flood. Run it again to resume after a stop.
    """
    command.flag("data", REQUIRED, "Folder of images and masks.")
    command.flag("out", REQUIRED, "Folder for the segmenter.")
    command.encoder_flag()
    how, layout = command.settings(Segmenting, "Network and views"), command.settings(Layout, "Images and masks")
    refining = command.settings(Refining, "Weak labels")
    schedule = command.settings(Schedule, "Schedule", SEGMENTER_SCHEDULE)
    hints, tables = command.settings(Hints, "Imagery"), command.settings(RegionHints, "Polygons")
    command.parse()
    settings = how(), schedule(), layout(), refining(), hints(), tables(), command.encoder
    from s2bt.segmentation.training import train_segmenter

    model = train_segmenter(command.data, command.out, *settings)
    classes = dict(zip(model.spec.numbers, model.spec.classes, strict=True))
    lines = [f"Wrote the segmenter to {command.out}. Its classes: {', '.join(f'{n} {c}' for n, c in classes.items())}."]
    if model.made_from["held_out"]:
        lines.append(f"Score it with: s2bt evaluate --model={command.out} --data={command.data}")
    data = {"out": command.out, "classes": classes, "bands": model.spec.bands, "parameters": model.parameters}
    command.report(data | {key: model.made_from[key] for key in ("held_out", "history")}, "\n".join(lines))


def segment(command: Command) -> None:
    """Give each pixel of images a class, with hectares, polygons and change.

    An IMAGE is a raster or a picture of any size, a folder of them, or a scene. Each gets OUT/<stem>.tif, of class
    numbers on its own grid. Two images of one place are compared too: by date, or else the earlier comes first.
    """
    command.flag("model", REQUIRED, "Folder of a segmenter from `s2bt train-segmenter`.")
    command.flag("out", REQUIRED, "Folder for the maps and areas.csv.")
    wanted, hints = (
        command.settings(Outputs, "Flags"),
        command.settings(Hints, "Imagery, if unlike the training images"),
    )
    images = command.parse("IMAGE...")
    from s2bt.jobs.segment import segment

    result = segment(images, command.model, command.out, wanted(), hints())
    totals = collections.Counter[str]()
    for row in result.areas:
        totals[row["class"]] += row["ha"] or 0
    lines = [f"{name}: {hectares:,.2f} ha" for name, hectares in totals.items() if totals.total()]
    if result.change:
        lines = [
            "{class}: {before_ha:,.2f} to {after_ha:,.2f} ha; loss {loss_ha:,.2f}, gain {gain_ha:,.2f}".format(**row)
            for row in result.change
        ]
    lines.append(f"Wrote {len(result.maps)} map{'s' * (len(result.maps) > 1)} and areas.csv to {command.out}")
    command.report(dataclasses.asdict(result), "\n".join(lines))
