"""Faults of correlated posteriors, along directions that are oblique to the parameters' axes.

The tests in whitened coordinates were tuned on these. Each takes (random, count, broken) and
returns draws [N, S, D], the truth and the data. `held_out_directions` has others of these kinds.
"""

import numpy as np

NUM_DRAWS = 99


def _rotation(size, seed):
    return np.linalg.qr(np.random.default_rng([size, seed]).normal(size=(size, size)))[0]


def _plain(noise, y, random):
    return noise


def _fault(name, size, wrong=_plain, right=_plain, *, warped=False, along=None):
    """`right` and `wrong` change standard normal noise, and mostly its first coordinate.

    That lies `along` the posterior's "thin" or "broad" axis, or else in no special direction.
    """
    sds = np.geomspace(0.08, 1, size)[:: -1 if along == "broad" else 1]
    root = (np.eye(size) if along else _rotation(size, 1)) * sds @ _rotation(size, 0)

    def fault(random, count, broken=True):
        y = random.normal(size=(count, 1, size))
        truth, draws = (
            change(random.normal(size=(count, length, size)), y, random)
            for change, length in ((right, 1), (wrong if broken else right, NUM_DRAWS))
        )
        theta = y + np.concatenate([truth, draws], axis=1) @ root * np.exp(0.2 * y[..., :1])
        if warped:
            theta[..., 1] += 0.25 * theta[..., 0] ** 2
            theta[..., 2] = np.sinh(0.7 * theta[..., 2])
        return theta[:, 1:], theta[:, 0], y[:, 0]

    fault.__name__ = f"{name}_in_{size}{'_warped' * warped}"
    return fault


def _first(change):
    def changed(noise, y, random):
        noise[..., 0] = change(noise[..., 0], y, random)
        return noise

    return changed


def _shifted(by):
    return _first(lambda x, y, random: x + by(y))


def _stretched(factor):
    return _first(lambda x, y, random: factor * x)


def _heavy(freedom, columns=slice(None)):
    def changed(noise, y, random):
        mixing = random.chisquare(freedom, (*noise.shape[:2], 1)) / (freedom - 2)
        noise[..., columns] /= np.sqrt(mixing)
        return noise

    return changed


def _modes(gap, share=0.5, *, centred=True):
    """With `centred`, the mean and the variance are those of one mode."""

    def changed(x, y, random):
        x = x + gap * (random.random(x.shape) < share)
        return (x - gap * share) / np.sqrt(1 + gap**2 * share * (1 - share)) if centred else x

    return _first(changed)


def _bent(size):
    def changed(noise, y, random):
        bend = (noise[..., 1] ** 2 - 1) / np.sqrt(2)
        noise[..., 0] = size * bend + np.sqrt(1 - size**2) * noise[..., 0]
        return noise

    return changed


def _both(name, *changes, **options):
    """In few and in many dimensions, one of them warped."""
    small, large = options.pop("sizes", (3, 10))
    warps = (True, False) if len(name) % 2 else (False, True)
    return [
        _fault(name, size, *changes, warped=warped, **options)
        for size, warped in zip((small, large), warps, strict=True)
    ]


FAULTS = {
    "shift": [
        *_both("thin_shift", _shifted(lambda y: 0.27), along="thin"),
        *_both("shift_with_data", _shifted(lambda y: 0.35 * y[..., -1]), along="thin"),
        *_both("shift_with_sum", _shifted(lambda y: 0.35 * y.mean(2) * y.shape[2] ** 0.5)),
    ],
    "thin": [
        *_both("thin_too_wide", _stretched(1.25), along="thin"),
        *_both("broad_too_narrow", _stretched(0.83), along="broad"),
        *_both("oblique_narrow", _stretched(0.8), sizes=(5, 8)),
    ],
    "tails": [
        *_both("tails_lost", _plain, _heavy(9)),
        *_both("tails_added", _heavy(8)),
        *_both("one_tail_lost", _plain, _heavy(3.5, slice(1)), sizes=(4, 8)),
    ],
    "shape": [
        *_both("small_mode_lost", _plain, _modes(4, 0.04, centred=False)),
        *_both("small_mode_added", _modes(4, 0.05, centred=False)),
        *_both("two_modes_merged", _plain, _modes(4), sizes=(3, 6)),
        *_both("two_modes_added", _modes(4), sizes=(4, 8)),
        *_both("uneven_modes_lost", _plain, _modes(3.5, 0.2), sizes=(5, 10)),
        *_both("bend_lost", _plain, _bent(0.4), sizes=(4, 8)),
    ],
}
