"""Settings of image-to-text pretraining."""

from dataclasses import dataclass

from s2bt.options import Options, option


@dataclass(frozen=True)
class Pairing(Options):
    crops: tuple[float, ...] = option((1.0,), "Sides of the central crops of each image, as shares of it.", 0.05, 1)
    distance: float = option(320.0, "Farthest, in metres, that an article may be from the centre of a chip.", 0)


@dataclass(frozen=True)
class Matching(Options):
    init: str = option("bundled", "The starting encoder: bundled, densenet, or any that --encoder takes.")
    text_model: str = option("minilm", "How texts become vectors.", choices=("minilm", "doc2vec"))
    loss: str = option("cosine", "What matches an image to its text.", choices=("contrastive", "cosine"))
    temperature: float = option(0.07, "Of the contrastive loss.", 0.001)
