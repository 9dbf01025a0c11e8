"""Which regions to show next: those like an example, or those that a model is unsure of."""

from collections.abc import Iterator, Sequence

import numpy as np

from s2bt.grid import CHIP, PIXEL_M
from s2bt.review.pool import Pool, Spot

SHORTLIST = 1500
STEER = 0.5  # The weight of the answers so far, beside the example's 1.
REPEAT = 0.06  # What a hit loses for each better one of its date, and for each at its place.
EXEMPLARS = 200  # The latest answers of each kind that steer.


class Ranking:
    """Likeness is the cosine of two chips' vectors, less the distance of two regions' spectra."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        step = pool.seen.size // 200_000 + 1
        sample = pool.spectra[::step][pool.seen[::step]]
        self._scale = (1 / (sample.std(axis=0) + 1e-3) / np.sqrt(max(sample.shape[1], 1))).astype(np.float32)
        self._flat = pool.spectra.reshape(pool.seen.size, -1)
        self._squares = np.einsum("ij,ij,j->i", self._flat, self._flat, self._scale**2)
        self._squares[~pool.seen.ravel()] = np.inf

    def _points(self, spots: Sequence[Spot]) -> tuple[np.ndarray, np.ndarray]:
        chips = [spot.chip for spot in spots]
        return self.pool.vectors[chips] / self.pool.lengths[chips, None], np.array(
            [self.pool.spectrum(s) for s in spots]
        ) * self._scale

    def _at(self, chips: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.pool.vectors[chips] / self.pool.lengths[chips, None], self.pool.spectra[chips, cells] * self._scale

    @staticmethod
    def _likeness(first: tuple[np.ndarray, np.ndarray], second: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        squares = (first[1] ** 2).sum(axis=1)[:, None] + (second[1] ** 2).sum(axis=1) - 2 * first[1] @ second[1].T
        return first[0] @ second[0].T - 1.5 * np.sqrt(squares.clip(0))

    def _free(self, costs: np.ndarray, answered: Sequence[Spot]) -> tuple[np.ndarray, np.ndarray]:
        """Each chip's cheapest cell among those without an answer, and its cost."""
        for spot in answered:
            costs[spot.chip, spot.cells > 0] = np.inf
        cells = costs.argmin(axis=1)
        return cells, costs[np.arange(len(cells)), cells]

    def _spread_out(
        self, chips: np.ndarray, cells: np.ndarray, scores: np.ndarray, apart: Sequence[Spot]
    ) -> Iterator[Spot]:
        """Best first, across dates and places. Of overlapping chips of one date, only the best."""
        places, days, scores = self.pool.places[chips], self.pool.days[chips], scores.astype(float)

        def take(chip: int) -> None:
            if self.pool.sheet(chip):
                near = np.linalg.norm(places - self.pool.places[chip], axis=1) < 0.7 * CHIP * PIXEL_M
                same = days == self.pool.days[chip]
                scores[:] -= np.where(near & same, 1, REPEAT * near + REPEAT * same)

        for spot in apart:
            take(spot.chip)
        while len(scores) and scores[best := scores.argmax()] > -np.inf:
            scores[best] = -np.inf
            take(chips[best])
            yield self.pool.cell(int(chips[best]), int(cells[best]))

    def like(self, example: Spot, yes: Sequence[Spot], no: Sequence[Spot], answered: Sequence[Spot]) -> Iterator[Spot]:
        """Drawn towards what was accepted, and away from what was rejected."""
        pool, own = self.pool, self._points([example])
        sides = [(sign, self._points(spots[-EXEMPLARS:])) for sign, spots in ((STEER, yes), (-STEER, no)) if spots]
        vector = own[0][0] + sum(sign * points[0].mean(axis=0) for sign, points in sides)
        spectrum = own[1][0] + (STEER / 2 * (sides[0][1][1].mean(axis=0) - own[1][0]) if yes else 0)
        squares = self._flat @ (-2 * spectrum * self._scale).astype(np.float32)
        squares += self._squares
        cells, costs = self._free(squares.reshape(pool.seen.shape), [*answered, example])
        rough = pool.vectors @ vector / pool.lengths - 1.5 * np.sqrt((costs + spectrum @ spectrum).clip(0))
        chips = _best(rough)
        points = self._at(chips, cells[chips])
        scores = self._likeness(points, own)[:, 0]
        for sign, exemplars in sides:
            scores += sign * self._likeness(points, exemplars).max(axis=1).clip(-0.5)
        return self._spread_out(chips, cells[chips], scores, [example])

    def unsure(self, logits: np.ndarray | None, answered: Sequence[Spot]) -> Iterator[Spot]:
        """Near the model's boundary and unlike anything answered or offered so far; without a model, just the latter.

        A cell on an edge is a mixture that nobody can label, so even cells come first.
        """
        pool, random = self.pool, np.random.default_rng(len(answered))
        some = np.sort(random.permutation(len(pool.rows))[: 10 * SHORTLIST])
        doubt = random.random(pool.seen.shape, np.float32) if logits is None else np.tanh(np.abs(logits) / 4)
        costs = np.full(pool.seen.shape, np.inf, np.float32)
        costs[some] = np.where(pool.seen[some], doubt[some] + self._roughness(some), np.inf)
        cells, costs = self._free(costs, answered)
        chips = _best(-costs)
        points, worth = self._at(chips, cells[chips]), -costs[chips] * (logits is not None)
        known = (
            self._likeness(points, self._points(answered[-5 * EXEMPLARS :])).max(axis=1)
            if answered
            else np.zeros(len(chips))
        )
        for _ in chips:
            best = int((worth - known).argmax())
            yield pool.cell(int(chips[best]), int(cells[chips[best]]))
            worth[best] = -np.inf
            known = np.maximum(known, self._likeness(points, (points[0][[best]], points[1][[best]]))[:, 0])

    def _roughness(self, chips: np.ndarray) -> np.ndarray:
        """How much each cell differs from its neighbours: across it or down it, whichever is more."""
        across = self.pool.across
        cells = (self.pool.spectra[chips] * self._scale).reshape(len(chips), across, across, -1)
        padded = np.pad(cells, ((0, 0), (1, 1), (1, 1), (0, 0)), "edge")
        steps = (padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1], padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2])
        return np.sqrt(np.maximum(*(np.einsum("...i,...i", step, step) for step in steps))).reshape(len(chips), -1)


def _best(scores: np.ndarray) -> np.ndarray:
    chosen = np.argpartition(-scores, min(SHORTLIST, len(scores)) - 1)[:SHORTLIST]
    return np.sort(chosen[scores[chosen] > -np.inf])
