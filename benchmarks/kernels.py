"""Ranks and TARP on 200 MB of draws: beside one read of the array, sbi and the tarp package."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import sbival
from benchmarks.measuring import (
    header,
    in_new_process,
    installed,
    judged,
    median_seconds,
    resident_growth,
    row,
)

SHAPES = ((25_000, 1000, 2), (5000, 1000, 10), (1000, 500, 100))
REPEATS = 15
PEER_REPEATS = 3


def arrays(shape):
    """Draws, truths and references. The draws are too narrow, so that the curves are not flat."""
    random = np.random.default_rng(0)
    truth, references = random.standard_normal((2, shape[0], shape[2]), np.float32)
    draws = random.standard_normal(shape, np.float32)
    draws *= 0.9
    return draws, truth, references


def our_calls(draws, truth, references):
    return {
        "ranks": lambda: sbival.simulation_based_calibration_ranks(draws, truth).values,
        "TARP": lambda: sbival.tarp_coverage(draws, truth, references),
    }


def on_device():
    header("On the device", "Work", "ms", "One read, ms", "GB/s", "Reads (target 2)", "Bandwidth")
    for shape in SHAPES:
        on_host = arrays(shape)
        draws, *others = jax.device_put(on_host)
        reads = {"JAX's read": lambda draws=draws: jnp.max(draws)}
        if jax.default_backend() == "cpu":
            reads["NumPy's read"] = on_host[0].max
        ours = our_calls(draws, *others)
        answers = ([call() for call in calls.values()] for calls in (ours, our_calls(*on_host)))
        jax.tree.map(functools.partial(np.testing.assert_allclose, atol=2 / shape[0]), *answers)
        time = median_seconds(reads | ours, REPEATS)
        read = min(time[name] for name in reads)
        for name in ours:
            own = time[name]
            timing = f"{1e3 * own:.1f}", f"{1e3 * read:.1f}", f"{draws.nbytes / own / 1e9:.1f}"
            row(list(shape), name, *timing, judged(own / read, most=2), f"{read / own:.0%}")


def sbi_calls(draws, truth, references):
    import torch
    from sbi.diagnostics import sbc, tarp

    samples, thetas, points = map(torch.as_tensor, (draws, truth, references))
    return {
        ("ranks", "sbi", 20): lambda: sbc._run_sbc(thetas, thetas, samples, "marginals", False),
        ("TARP", "sbi", None): lambda: tarp._run_tarp(samples, thetas, points, num_bins=100),
    }


def tarp_calls(draws, truth, references):
    from tarp import get_tarp_coverage

    def call():
        return get_tarp_coverage(draws, truth, references, num_alpha_bins=100, norm=False)

    return {("TARP", "tarp", 3): call}


def assert_same(work, ours, theirs, num_draws):
    if work == "ranks":  # Each breaks ties in its own way, and float32 makes a few.
        gap = np.asarray(ours) - np.asarray(theirs)
        assert abs(gap).mean() < 1e-3, "the ranks differ"
    else:  # Each defines the quantile of S distances in its own way.
        coverage, alpha = (np.asarray(part)[2:-2] for part in theirs)
        # The two have other grids of levels, which matters where the curve is steep.
        low, high = (np.interp(alpha + s, ours["alpha"], ours["coverage"]) for s in (-0.01, 0.01))
        np.testing.assert_allclose(coverage.clip(low, high), coverage, atol=2 / num_draws)


def extra_memory(shape, work):
    """As a share of the draws. A tenth of them goes first, for the compiler's memory stays."""
    given = arrays(shape)
    our_calls(*(part[: len(part) // 10] for part in given))[work]()
    return resident_growth(our_calls(*given)[work]) / given[0].nbytes


def from_numpy():
    makers = [make for peer, make in (("sbi", sbi_calls), ("tarp", tarp_calls)) if installed(peer)]
    header("From NumPy", "Work", "ms", "Extra memory (target 0.25)", "Times the peer (target)")
    for shape in SHAPES:
        draws, *others = arrays(shape)
        ours = our_calls(draws, *others)
        their_layout = np.ascontiguousarray(draws.swapaxes(0, 1))
        peers = {key: call for make in makers for key, call in make(their_layout, *others).items()}
        for (work, *_), call in peers.items():
            assert_same(work, ours[work](), call(), shape[1])
        time = median_seconds(peers, PEER_REPEATS) | median_seconds(ours, REPEATS)
        for work in ours:
            ratios = [
                f"{peer}: {judged(time[own, peer, target] / time[work], least=target or 0)}"
                + (f" ({target})" if target else "")
                for own, peer, target in peers
                if own == work
            ]
            memory = judged(in_new_process(extra_memory, shape, work), most=0.25)
            row(list(shape), work, f"{1e3 * time[work]:.0f}", memory, "; ".join(ratios))


def main():
    on_device()
    print()
    from_numpy()


if __name__ == "__main__":
    main()
