"""Guess which of some classes each row is in, as a start for a mixture."""

import numpy as np

_LLOYD_STEPS = 4


def standardised(features: np.ndarray) -> np.ndarray:
    centred = np.nan_to_num(features - np.nanmean(features, axis=1, keepdims=True), posinf=0.0, neginf=0.0)
    spread = centred.std(1, keepdims=True)
    return centred / np.where(spread > 0, spread, 1.0)


def guess_classes(features: np.ndarray, states: int, number: int, seed: int) -> np.ndarray:
    """Shares [datasets, rows, classes]: by the nearest of some rows, by the distance from the middle, or at random."""
    rng, (count, length, _), each = np.random.default_rng([seed, number]), features.shape, np.arange(len(features))

    def distances(centres: np.ndarray) -> np.ndarray:
        return (centres**2).sum(2)[:, None, :] - 2 * features @ centres.mT

    if number % 8 == 7:
        labels = np.broadcast_to(rng.integers(states, size=length), (count, length))
    elif number % 8 == 5:
        labels = np.argsort(np.argsort((features**2).sum(2), axis=1), axis=1) * states // length
    else:
        # Each centre is a row, drawn by its squared distance from the others (Arthur and Vassilvitskii) or evenly.
        centres, nearest = np.zeros((count, states, features.shape[2])), np.full((count, length), np.inf)
        for z in range(states):
            odds = np.cumsum(nearest + 1e-12 if z and number % 4 else np.ones_like(nearest), axis=1)
            centres[:, z] = features[each, (odds < rng.uniform() * odds[:, -1:]).sum(1)]
            nearest = np.minimum(nearest, ((features - centres[:, z, None]) ** 2).sum(2))
        for _ in range(_LLOYD_STEPS * (number % 2)):
            members = 1.0 * (distances(centres).argmin(2)[:, None, :] == np.arange(states)[:, None])
            centres = (members @ features + 1e-9 * centres) / (members.sum(2, keepdims=True) + 1e-9)
        # In the order of the first column, which suits a model whose means are ordered.
        labels = distances(centres[each[:, None], np.argsort(centres[:, :, 0], axis=1)]).argmin(2)
    # A little of every row keeps a class from collapsing, and a class of few rows needs more.
    hard = labels[:, :, None] == np.arange(states)
    return hard + 0.01 / length * (1 + 100 / np.maximum(hard.sum(1, keepdims=True), 1) ** 2)
