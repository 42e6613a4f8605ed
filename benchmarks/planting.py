"""Ways to plant a cause of failure: in a posterior on a grid, a NumPyro model or a network.

Each returns a function from a seed to a report.
"""

import functools

import jax
import numpy as np

import sbival
from benchmarks import networks
from benchmarks.families import NUM_DRAWS
from benchmarks.observed import NoLog, tensor

NUM_SIMULATIONS = 500
NUM_CHAIN_FITS = 200
_NUM_TRAINING = 20_000


def in_arrays(make, **fault):
    """`make(random, **fault)` gives the draws, the truth, the data, and maybe log weights."""

    def report(seed):
        draws, truth, data, *weights = make(np.random.default_rng([21, seed]), **fault)
        return sbival.check(draws, truth, data=data, log_weights=next(iter(weights), None))

    return report


def grid_draws(random, log_density, *axes):
    """Draws [N, S, D] from `log_density(*points)`, [N, cells], spread evenly within each cell."""
    points = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))
    logs = log_density(*points.T)
    shares = np.exp(logs - logs.max(1, keepdims=True)).cumsum(1)
    cells = np.array([row.searchsorted(row[-1] * random.random(NUM_DRAWS)) for row in shares])
    steps = np.array([axis[1] - axis[0] for axis in axes])
    return points[cells] + steps * random.uniform(-0.5, 0.5, (*cells.shape, len(axes)))


def in_numpyro(model, *args, fitted=None, method="nuts", num_simulations=NUM_CHAIN_FITS, **options):
    """`fitted` is the sampler's model, if it is not the simulator's."""

    @functools.cache
    def parts():
        simulator = sbival.from_numpyro(model, *args)
        samplers = sbival.numpyro_samplers(fitted, *args) if fitted else simulator
        return simulator, getattr(samplers, method)(**options)

    return lambda seed: sbival.validate(*parts(), num_simulations=num_simulations, seed=seed)


def _pairs(task, seed, count, changes):
    return [np.float32(own) for own in task(np.random.default_rng(seed), count, **changes)]


def _validated(task, seed, sampler, given):
    stored = sbival.from_simulations(*_pairs(task, [23, seed], NUM_SIMULATIONS, given or {}))
    return sbival.validate(stored, sampler, seed=seed)


def _sample(network, seen, key, y):
    return networks.sample(network, key, y @ seen)


def in_network(task, *, steps=3000, components=3, trained=None, given=None, seen=None, count=None):
    """A mixture density network, trained anew for each seed on `task(random, count)`.

    `trained` and `given` are the task's options in training and in validation. The network sees
    the data through the matrix `seen`, and only `count` of its training simulations differ.
    """

    def report(seed):
        theta, y = _pairs(task, [22, seed], _NUM_TRAINING, trained or {})
        rows = np.arange(_NUM_TRAINING) % (count or _NUM_TRAINING)
        matrix = np.float32(np.eye(y.shape[1]) if seen is None else seen)
        key = jax.random.key(seed)
        network = networks.train_on(theta[rows], y[rows] @ matrix, key, steps, components)
        return _validated(task, seed, functools.partial(_sample, network, matrix), given)

    return report


def in_sbi(task, edge, *, epochs, trained=None, given=None):
    """sbi's NPE, with a uniform prior from -`edge` to `edge`."""

    def report(seed):
        import torch
        from sbi.inference import NPE
        from sbi.neural_nets import MDNConfig
        from sbi.utils import BoxUniform

        torch.manual_seed(seed)
        theta, y = map(tensor, _pairs(task, [22, seed], 3000, trained or {}))
        prior = BoxUniform(-edge * torch.ones(theta.shape[1]), edge * torch.ones(theta.shape[1]))
        npe = NPE(prior, MDNConfig(num_components=3), show_progress_bars=False, tracker=NoLog())
        rate = 5e-4 if epochs < 10 else 5e-3
        npe.append_simulations(theta, y).train(max_num_epochs=epochs, learning_rate=rate)
        return _validated(task, seed, sbival.sbi_sampler(npe.build_posterior()), given)

    return report
