"""The classifier two-sample test: a small network's cross-validated accuracy.

It is in NumPy, since compiling this training would take many times as long as running it.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy import spatial, special

FOLDS = 5
_BATCH = 64  # Pairs of draws in one training step.
_ROUNDS = 20  # How often training pauses to see if the weights are the best so far.
_NEIGHBOURS = (12, 36)  # The vote of few neighbours sees finer shapes, and that of many is surer.
_MOST_FOR_NEIGHBOURS = 4  # In more dimensions, neighbours are far away and slow to find.
_LEARNING_RATE, _WEIGHT_DECAY = 0.01, 0.05
_SIGNS = np.array([-1, 1], np.float32)

Weights = list[np.ndarray]
"""The two hidden layers' matrices and the output's, each [folds, inputs, outputs]."""


def _initial(size: int, dimensions: int, random: np.random.Generator) -> Weights:
    """Random starting weights. The output reads the second hidden layer and the inputs too."""
    width = 32 if dimensions <= 8 else 64
    first = 2 * random.standard_normal((FOLDS, size, width)) / (2 * dimensions + 1) ** 0.5
    # The neighbours' votes start without weight, because they are only noise for smooth shapes.
    first[:, : size - 2 * dimensions - 1] = 0
    # Large biases spread the kinks of the ReLUs over the draws, which finds thin shapes early.
    first[:, -1] = random.standard_normal(width)
    second = 1.4 * random.standard_normal((FOLDS, width, width)) / width**0.5
    return [w.astype(np.float32) for w in (first, second, np.zeros((FOLDS, width + size, 1)))]


def _inputs(
    pairs: Float[np.ndarray, "n 2 D"], ends: Int[np.ndarray, " ends"]
) -> Float[np.ndarray, "folds n 2 F"]:
    """The network's inputs: the draws, a centred measure of their size, and a constant 1.

    A small network is slow to learn thin shapes. So in few dimensions, it also gets the vote of
    each draw's nearest neighbours outside the fold.
    """
    parts = [pairs, np.hypot(pairs, 1) - 1.35, np.ones_like(pairs[..., :1])]
    plain = np.concatenate(parts, axis=2, dtype=np.float32)
    plain = np.broadcast_to(plain, (FOLDS, *plain.shape))
    if pairs.shape[2] > _MOST_FOR_NEIGHBOURS:
        return plain
    points = pairs.reshape(-1, pairs.shape[2])
    distances, near = spatial.KDTree(points).query(points, 1 + _NEIGHBOURS[-1])
    fold = (ends.searchsorted(np.arange(len(points)) // 2, "right") - 1).astype(np.int8)
    trains = fold != np.arange(FOLDS, dtype=np.int8)[:, None]
    sign = np.tile(_SIGNS, len(pairs)).astype(np.int8)
    ballots = sign[near] * (distances > 0) * trains[:, near]  # Neither a draw nor its copies vote.
    votes = np.stack([ballots[..., : 1 + k].sum(2) / k**0.5 for k in _NEIGHBOURS], axis=2)
    # If both sets were made from the same random numbers, each draw has a near twin in the other
    # set, and the votes point the wrong way. Votes that do so on the training rows are dropped.
    votes *= ((trains * sign)[:, None] @ votes) > 0
    return np.concatenate([votes.reshape(*plain.shape[:3], -1), plain], axis=3, dtype=np.float32)


def _forward(weights: Weights, inputs: Float[np.ndarray, "folds n F"]) -> tuple[np.ndarray, ...]:
    """Both hidden layers, and the logit that each point is of the second set."""
    first = np.maximum(inputs @ weights[0], 0)
    second, width = np.maximum(first @ weights[1], 0), first.shape[2]
    return first, second, second @ weights[2][:, :width] + inputs @ weights[2][:, width:]


def _gradient(weights: Weights, inputs: Float[np.ndarray, "folds n F"]) -> Weights:
    """The gradient of the mean log loss. Even rows are of the first set, odd rows of the second."""
    first, second, logits = _forward(weights, inputs)
    errors = special.expit(logits)
    errors[:, 1::2] -= 1
    errors /= inputs.shape[1]
    at_second = (second > 0) * (errors * weights[2][:, : first.shape[2]].mT)
    at_first = (first > 0) * (at_second @ weights[1].mT)
    last = np.concatenate([second.mT @ errors, inputs.mT @ errors], axis=1)
    return [inputs.mT @ at_first, first.mT @ at_second, last]


def accuracy(pairs: Float[np.ndarray, "n 2 D"], steps: int, random: np.random.Generator) -> float:
    """The share of draws that are assigned to the right set, by cross-validation.

    Each row holds one standardised draw of each set, and the rows are in random order. Each fold
    is classified by a network that Adam trains on the other folds. A tenth of their rows is held
    out of training, to choose the best weights.
    """
    total, ends = len(pairs), np.arange(FOLDS + 1) * len(pairs) // FOLDS
    inputs, longest = _inputs(pairs, ends), np.diff(ends).max()
    num_held_out = max(1, (total - longest) // 10)

    def rows(first: np.ndarray, places: np.ndarray) -> Float[np.ndarray, "folds points F"]:
        chosen = inputs[np.arange(FOLDS)[:, None], (first[:, None] + places) % total]
        return chosen.reshape(FOLDS, -1, inputs.shape[3])

    def margins(weights: Weights, points: np.ndarray) -> Float[np.ndarray, "folds m 2"]:
        return _forward(weights, points)[2].reshape(FOLDS, -1, 2) * _SIGNS

    weights = _initial(inputs.shape[3], pairs.shape[2], random)
    held_out = rows(ends[1:], np.arange(num_held_out))
    best, means, squares = ([np.zeros_like(layer) for layer in weights] for _ in range(3))
    least_loss = np.full(FOLDS, np.inf)
    batches = random.integers(total - longest - num_held_out, size=(steps, _BATCH))
    for step, places in enumerate(batches):
        rate = _LEARNING_RATE * (1 - step / steps)
        unbiased = rate * (1 - 0.999 ** (step + 1)) ** 0.5 / (1 - 0.9 ** (step + 1))
        gradients = _gradient(weights, rows(ends[1:] + num_held_out, places))
        for layer, mean, square, gradient in zip(weights, means, squares, gradients, strict=True):
            mean += 0.1 * (gradient - mean) + 1e-20  # The constant avoids slow subnormal floats.
            square += 0.001 * (gradient * gradient - square) + 1e-20
            layer -= unbiased * mean / np.sqrt(square) + rate * _WEIGHT_DECAY * layer
        if (steps - 1 - step) % (steps // _ROUNDS) == 0:
            loss = np.logaddexp(0, -margins(weights, held_out)).mean((1, 2))
            for kept, layer in zip(best, weights, strict=True):
                kept[loss < least_loss] = layer[loss < least_loss]
            least_loss = np.fmin(least_loss, loss)
    correct = np.heaviside(margins(best, rows(ends[:-1], np.arange(longest))), 0.5)
    return float(correct[np.arange(longest) < np.diff(ends)[:, None]].mean())
