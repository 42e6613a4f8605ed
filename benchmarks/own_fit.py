"""check_fit on posteriors whose answer is known, beside R-hat, ESS and divergences."""

import argparse
import collections
import statistics

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from numpyro import diagnostics
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO, autoguide, util

import sbival
from benchmarks.measuring import header, judged, median_seconds, row
from benchmarks.posteriors import POSTERIORS

NUM_CHAINS, LENGTH = 4, 1000
TOTAL = NUM_CHAINS * LENGTH
OFF_BIAS, OFF_WIDTH = 0.3, 0.25
GRID = {1: 40_001, 2: 1201}
TIMED = ("eight schools, centred", "collinear, flat prior", "Cox, a factor", "smoothing, a factor")


class Target:
    """A model on its unconstrained scale, as one vector."""

    def __init__(self, model):
        info = util.initialize_model(jax.random.key(0), model)
        self.model, (self.start, self.unravel) = model, ravel_pytree(info.param_info.z)
        self.potential = lambda x: info.potential_fn(self.unravel(x))
        self.constrain = jax.jit(
            jax.vmap(lambda x: util.constrain_fn(model, (), {}, self.unravel(x), True))
        )

    def without_jacobian(self, x):
        params = util.constrain_fn(self.model, (), {}, self.unravel(x))
        return -util.log_density(self.model, (), {}, params)[0]

    def nuts(self, num_warmup=LENGTH, length=LENGTH, **options):
        """f(key, starts, has_jacobian) gives a `Fit`. It is compiled once."""

        def chain(key, start, has_jacobian):
            def potential(x):
                return jnp.where(has_jacobian, self.potential(x), self.without_jacobian(x))

            kernel = NUTS(potential_fn=potential, **options)
            mcmc = MCMC(kernel, num_warmup=num_warmup, num_samples=length, progress_bar=False)
            mcmc.run(key, init_params=start)
            return mcmc.get_samples(), mcmc.get_extra_fields()["diverging"].sum()

        compiled = jax.jit(chain)

        def fit(seed, *, one_start=False, has_jacobian=True):
            starts = np.random.default_rng(seed).uniform(-2, 2, (NUM_CHAINS, len(self.start)))
            keys = jax.random.split(jax.random.key(seed), NUM_CHAINS)
            starts = (starts[[0] * NUM_CHAINS] if one_start else starts).astype(np.float32)
            free, counts = zip(
                *map(compiled, keys, starts, [has_jacobian] * NUM_CHAINS), strict=True
            )
            draws = jax.device_get(self.constrain(jnp.concatenate(free)))
            return sbival.Fit(draws, {"divergences": int(sum(counts))}, num_chains=NUM_CHAINS)

        return fit

    def by_quadrature(self, count):
        """Independent draws from the cells of a fine grid."""
        random, size = np.random.default_rng(0), len(self.start)
        axis = np.linspace(-16, 16, GRID[size], dtype=np.float32)
        grid = np.stack(np.meshgrid(*[axis] * size), -1).reshape(-1, size)
        heights = np.nan_to_num(
            -np.asarray(jax.jit(jax.vmap(self.potential))(grid), float), nan=-np.inf
        )
        weights = np.exp(heights - heights.max())
        picks = random.choice(len(grid), count, p=weights / weights.sum())
        jitter = (axis[1] - axis[0]) * random.uniform(-0.5, 0.5, (count, size))
        return jax.device_get(self.constrain((grid[picks] + jitter).astype(np.float32)))

    def approximation(self, kind):
        guide, steps = kind(self.model), 4000
        svi = SVI(
            self.model, guide, optax.adam(optax.cosine_decay_schedule(0.05, steps)), Trace_ELBO()
        )
        params = svi.run(jax.random.key(0), steps, progress_bar=False).params
        draw = jax.jit(lambda key: guide.sample_posterior(key, params, sample_shape=(TOTAL,)))
        return lambda seed: sbival.Fit(jax.device_get(draw(jax.random.key(seed))))


def columns(draws, names):
    return np.hstack([np.reshape(draws[name], (len(draws[name]), -1)) for name in names]).astype(
        float
    )


def is_off(fit, reference, names):
    drawn, true = columns(fit.draws, names), columns(reference, names)
    bias, width = (drawn.mean(0) - true.mean(0)) / true.std(0), drawn.std(0) / true.std(0)
    return bool(np.abs(bias).max() >= OFF_BIAS or np.abs(width - 1).max() >= OFF_WIDTH)


def usual_alarms(fit, names):
    """The thresholds are those of Vehtari et al. (2021). Independent draws count as four chains."""
    chains = columns(fit.draws, names).reshape(NUM_CHAINS, -1, columns(fit.draws, names).shape[1])
    return {
        "R-hat": not diagnostics.split_gelman_rubin(chains).max() <= 1.01,
        "ESS": not diagnostics.effective_sample_size(chains).min() >= 400,
        "divergences": bool((fit.info or {}).get("divergences")),
    }


def fits_of(posterior):
    """The reference draws, the parameters' names, and for each kind of fit a function of a seed."""
    target = Target(posterior.model)
    names, nuts = list(target.unravel(target.start)), target.nuts()
    good = Target(posterior.good_form) if posterior.good_form else target
    careful = good.nuts(target_accept_prob=0.95) if len(target.start) > 2 else None
    if careful is None:
        reference = target.by_quadrature(100 * TOTAL)
        fits = {
            "right: exact draws": lambda seed: sbival.Fit(
                {n: reference[n][seed::100] for n in names}
            )
        }
    else:
        runs = [careful(1000 + seed).draws for seed in range(10)]
        reference = {name: np.concatenate([run[name] for run in runs]) for name in names}
        fits = {"right: careful NUTS": careful}
    if posterior.modes:
        fits["a missed mode"] = lambda seed: nuts(seed, one_start=True)
    else:
        fits["a funnel" if posterior.good_form else "right: default NUTS"] = nuts
    free = target.unravel(target.start)
    if any(
        (target.constrain(target.start[None])[n][0].ravel()[0] != free[n].ravel()[0]) for n in names
    ):
        fits["a lost Jacobian"] = lambda seed: nuts(seed, has_jacobian=False)
    if len(target.start) > 2:
        fits["a short warm-up"] = target.nuts(num_warmup=8, length=250)
    fits["mean-field VI"] = target.approximation(autoguide.AutoNormal)
    if not posterior.good_form:  # A funnel has no mode.
        fits["Laplace"] = target.approximation(autoguide.AutoLaplaceApproximation)
    return reference, names, fits


def print_verdicts(only, right_repeats, wrong_repeats):
    totals = collections.defaultdict(collections.Counter)
    header("Posterior", "Fit", "Off", "Fail", "Inconclusive", "Of", "Causes named")
    for title, posterior in POSTERIORS.items():
        if only not in title:
            continue
        reference, names, fits = fits_of(posterior)
        for kind, make in fits.items():
            is_right, counts, causes = kind.startswith("right"), collections.Counter(), set()
            for seed in range(repeats := right_repeats if is_right else wrong_repeats):
                fit = make(seed)
                fit = sbival.Fit(
                    {n: fit.draws[n] for n in names}, fit.info, num_chains=fit.num_chains
                )
                answer = sbival.check_fit(fit, model=posterior.model, seed=seed)
                off, alarms = is_off(fit, reference, names), usual_alarms(fit, names)
                found = {answer.verdict: True, "any": any(alarms.values()), "fits": True, **alarms}
                counts.update({answer.verdict: 1, "off": off})
                causes |= {finding.cause for finding in answer.diagnosis if finding.cause}
                group = "right fits" if is_right else kind if off else "planted, but slightly off"
                for name in (group, *["all that are off"] * (off and not is_right)):
                    totals[name].update(found)
            row(
                title,
                kind,
                counts["off"],
                counts["fail"],
                counts["inconclusive"],
                repeats,
                ", ".join(causes),
            )
    print()
    shown = ("fits", "fail", "inconclusive", "R-hat", "ESS", "divergences", "any")
    header("Fits", *shown)
    for group, counts in sorted(totals.items()):
        row(group, *(int(counts[name]) for name in shown))


def print_times():
    header("Posterior", "check_fit, s", "mcmc.run, s", "Ratio", "Jitted NUTS, s", "Ratio")
    ratios = []
    for title in TIMED:
        model = POSTERIORS[title].model
        options = {"num_warmup": LENGTH, "num_samples": LENGTH, "num_chains": NUM_CHAINS}
        mcmc = MCMC(NUTS(model), **options, chain_method="sequential", progress_bar=False)

        def run(key, mcmc=mcmc):
            mcmc.run(key)
            return mcmc.get_samples()

        other = MCMC(NUTS(model), **options, chain_method="sequential", progress_bar=False)
        jitted, key = jax.jit(lambda key, mcmc=other: run(key, mcmc)), jax.random.key(0)
        contenders = {
            "run": lambda run=run, key=key: run(key),
            "ours": lambda mcmc=mcmc: sbival.check_fit(mcmc).p_value,
            "jitted": lambda jitted=jitted, key=key: jitted(key),
        }
        median_seconds(contenders, 1)
        run_time, ours, bare = median_seconds(contenders, 3).values()
        ratios.append(ours / run_time)
        row(
            title,
            f"{ours:.2f}",
            f"{run_time:.2f}",
            judged(ours / run_time, most=3),
            f"{bare:.2f}",
            judged(ours / bare, most=3),
        )
    print(f"\nMedian ratio to mcmc.run: {statistics.median(ratios):.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the posteriors whose names hold this")
    parser.add_argument("--repeats", type=int, nargs=2, default=(5, 2), metavar=("RIGHT", "WRONG"))
    parser.add_argument("--part", choices=("verdicts", "times"))
    options = parser.parse_args()
    sbival.tune_jax()
    if options.part != "times":
        print_verdicts(options.only, *options.repeats)
    if options.part != "verdicts":
        print_times()


if __name__ == "__main__":
    main()
