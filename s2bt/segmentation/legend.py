"""Which of the masks' codes are classes, and what each class is called, numbered and drawn as."""

import collections
import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from s2bt.errors import S2btError, listing
from s2bt.segmentation.masks import COLOUR, LABEL, NONE, Mask, PolygonMask, RasterMask, label_code
from s2bt.segmentation.options import Layout

UNLABELLED = 255  # In arrays of class positions.
MAX_CLASSES = 100
LEAST_SHARE = 1e-4  # A rarer colour is a stray, unless it is named.
NEAR = 48  # A stray colour within this distance of a class's is that class.
_GREY = 0x010101
_DRAWN = ("2B2B2B", "2ECC71", "3498DB", "F1C40F", "E74C3C", "9B59B6", "1ABC9C", "E67E22", "FF8FB1", "95A5A6", "8D6E63")
log = logging.getLogger(__name__)


def _rgb(codes: np.ndarray) -> np.ndarray:
    """A number is read as a grey."""
    colours = np.where(codes < COLOUR, codes * _GREY, codes - COLOUR)
    return np.stack([colours >> 16, colours >> 8 & 255, colours & 255], axis=-1).astype(float)


def _plain(code: int) -> int:
    """A grey is the number that it shows, so that one mask means the same saved as L, P or RGB."""
    return (code - COLOUR) // _GREY if COLOUR <= code < LABEL and (code - COLOUR) % _GREY == 0 else code


def _code(text: str) -> int:
    text = text.strip()
    return _plain(COLOUR + int(text[-6:], 16) if re.fullmatch(r"#?[0-9a-fA-F]{6}", text) else label_code(text))


@dataclass(frozen=True)
class Legend:
    codes: tuple[int, ...]
    classes: tuple[str, ...]
    numbers: tuple[int, ...]
    colours: tuple[str, ...]
    unlabelled: tuple[int, ...]
    painted: bool  # The masks are pictures, whose stray colours go to a class near them.

    def positions(self, codes: np.ndarray, holder: object = "") -> np.ndarray:
        """Each pixel's class, from 0, or UNLABELLED. With a `holder`, refuses a mask with many unknown codes."""
        found = np.unique(codes)
        known = np.array([*self.codes, *self.unlabelled])
        table = np.full(len(found), UNLABELLED, np.uint8)
        plain = np.array([_plain(int(code)) for code in found])
        if sorted(self.codes) in ([0, 1], [0, 255]) and not self.unlabelled:
            plain[(plain == 1) | (plain == 255)] = max(self.codes)
        distances = (
            np.linalg.norm(_rgb(plain)[:, None] - _rgb(known), axis=-1) if self.painted else plain[:, None] != known
        )
        matched = (distances.min(axis=1) <= NEAR * self.painted) & (found != NONE)
        nearest = distances.argmin(axis=1)
        table[matched] = np.where(nearest < len(self.codes), nearest, UNLABELLED)[matched]
        places = np.searchsorted(found, codes)
        if holder and (~matched & (found != NONE))[places].mean() > 0.2:
            raise S2btError(f"{holder} has classes that the model lacks. It has {listing(self.classes)}.")
        return table[places]


def _spelled(code: int, painted: bool) -> str:
    return "{:02X}{:02X}{:02X}".format(*_rgb(np.array(code)).astype(int)) if painted else str(code)


def _count(arrays: Iterable[np.ndarray]) -> tuple[collections.Counter[int], collections.Counter[int]]:
    """The pixels of each code, and those among them whose right and lower neighbours have it too."""
    pixels, solid = collections.Counter[int](), collections.Counter[int]()
    for codes in arrays:
        inner = codes[:-1, :-1]
        for counter, values in ((pixels, codes), (solid, inner[(inner == codes[1:, :-1]) & (inner == codes[:-1, 1:])])):
            for code, count in zip(*np.unique(values, return_counts=True), strict=True):
                counter[_plain(int(code))] += int(count)
    del pixels[NONE]
    return pixels, solid


def _painted_classes(
    pixels: collections.Counter[int], solid: collections.Counter[int], named: Sequence[int], lossy: bool
) -> list[int]:
    """Colours that fill patches. Smoothed edges and JPEG's noise do not, or lie close to a commoner colour."""
    total, kept = pixels.total(), [code for code in named if code in pixels]
    for code, count in pixels.most_common(10 * MAX_CLASSES):
        patchy = count >= LEAST_SHARE * total and (solid[code] >= 0.2 * count or (count >= 0.05 * total and not lossy))
        apart = not (lossy and kept) or np.linalg.norm(_rgb(np.array(kept)) - _rgb(np.array(code)), axis=1).min() > NEAR
        if code not in kept and patchy and apart:
            kept.append(code)
    return kept


def _palette_numbers(masks: Sequence[Mask], codes: Sequence[int]) -> list[int] | None:
    """The palette's own numbers, if every mask has one and they all agree."""
    palettes = {tuple(map(_plain, m.palette.tolist())) if isinstance(m, RasterMask) else () for m in masks}
    numbers = [{palette.index(code) for palette in palettes if code in palette} for code in codes]
    return None if () in palettes or any(len(each) != 1 for each in numbers) else [each.pop() for each in numbers]


def find_legend(masks: Sequence[Mask], arrays: Iterable[np.ndarray], layout: Layout) -> Legend:
    """From the `arrays` of codes that the `masks` hold."""
    if bad := [entry for entry in layout.classes if not all(entry.rpartition(":"))]:
        raise S2btError(f"--classes={bad[0]} is not a name and a value. Write it as water:1 or road:6EC1E4.")
    names = {_code(value): name for name, _, value in (entry.rpartition(":") for entry in layout.classes)}
    unlabelled = [_code(text) for text in layout.unlabelled]
    pixels, solid = _count(arrays)
    lossy = any(mask.lossy for mask in masks)
    smoothed = len(pixels) > 16 and max(pixels) == 255 and pixels[0] + pixels[255] > 0.7 * pixels.total()
    painted = lossy or smoothed or any(COLOUR <= code < LABEL for code in pixels)
    codes = _painted_classes(pixels, solid, [*names, *unlabelled], lossy) if painted else list(pixels)
    if strays := pixels.total() - sum(pixels[code] for code in codes):
        log.info(
            "%s mask pixels have stray colours. They go to a class of a near colour, or are unlabelled.", f"{strays:,}"
        )
    if not painted and 255 in codes and 255 not in names and len({*codes} - {0, 255}) and max({*codes} - {255}) < 100:
        unlabelled.append(255)
    unlabelled = [code for code in unlabelled if code in codes]
    codes = sorted(code for code in codes if code not in unlabelled)
    if not 2 <= len(codes) <= MAX_CLASSES:
        raise S2btError(
            f"The masks hold {len(codes)} class{'es' * (len(codes) != 1)}, and a segmenter takes 2 to {MAX_CLASSES}. "
            "Check that they are masks, and --unlabelled."
        )
    names = {c: n for mask in masks if isinstance(mask, PolygonMask) for c, n in mask.names.items()} | names
    if (not painted and codes[-1] < COLOUR and codes != [0, 255]) or codes == [0, 1]:
        numbers = codes
    elif painted and not any(code in names for code in codes) and (own := _palette_numbers(masks, codes)):
        numbers, codes = (list(each) for each in zip(*sorted(zip(own, codes, strict=True)), strict=True))
    else:
        if codes[-1] >= LABEL:
            codes.sort(key=lambda code: (code >= LABEL, names.get(code, "").casefold() if code >= LABEL else ""))
        elif codes[-1] >= COLOUR:
            codes.sort(key=lambda code: list(names).index(code) if code in names else len(names) if code else -1)
        numbers = list(range(len(codes)))
    binary = numbers == [0, 1] and codes[0] == 0
    classes = [
        names.get(code) or (names.get(n) or ("background", "target")[n] if binary else _spelled(code, painted))
        for code, n in zip(codes, numbers, strict=True)
    ]
    drawn = (_DRAWN[(n + (codes[0] != 0)) % len(_DRAWN)] for n in range(len(codes)))
    colours = [_spelled(code, True) for code in codes] if painted and codes[-1] >= COLOUR else drawn
    return Legend(tuple(codes), tuple(classes), tuple(numbers), tuple(colours), tuple(unlabelled), painted)
