"""The work on one area on one day. It writes nothing, so it can run on another machine."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from s2bt.detection.area import Area
from s2bt.detection.mats import screen
from s2bt.detection.mosaic import SceneFailed
from s2bt.detection.view import SEEN, look
from s2bt.imagery.pictures import jpeg
from s2bt.imagery.scene import Scene

if TYPE_CHECKING:
    from s2bt.inference.classify import Scorer


@dataclass(frozen=True)
class Sighting:
    errors: dict[str, str] = field(default_factory=dict)  # Of the scenes that failed, by name.
    scenes: list[str] = field(default_factory=list)  # Those that the view is from. Without any there is no view.
    view: bytes = b""  # As `View.load` reads it.
    picture: bytes = b""  # Empty if nothing was seen.


def sight(
    area: Area, day: str, scenes: Sequence[Scene], overcast: Sequence[str], block: int, scorer: "Scorer | None"
) -> Sighting:
    """A scene that fails is left out, and the others go on."""
    errors: dict[str, str] = {}
    scenes = list(scenes)
    while scenes or overcast:
        try:
            view, picture = look(area, day, scenes, block)
            if scorer:
                screen(area, view, scenes, scorer)
        except SceneFailed as error:
            errors[error.scene.name] = str(error)
            scenes.remove(error.scene)
            continue
        view.about["scenes"] += overcast
        view.save(content := io.BytesIO())
        seen = np.bitwise_or.reduce(view.marks, axis=None) & SEEN
        return Sighting(errors, view.about["scenes"], content.getvalue(), jpeg(picture, 92) if seen else b"")
    return Sighting(errors)
