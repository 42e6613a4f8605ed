"""`check_model_probabilities`, on three models whose evidences have a closed form."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import sbival
from benchmarks.model_choice import MEAN_SDS, NOISES, check, log_evidence, simulations
from tests import helpers
from tests.helpers import NO_CHANCE, library

judge = sbival.check_model_probabilities
NAMES = ["null", "shift", "noisy"]


def test_the_evidences_are_those_of_a_multivariate_normal():
    y = simulations(0, 4, 6)[1]
    covariances = [sd**2 + noise**2 * np.eye(6) for sd, noise in zip(MEAN_SDS, NOISES, strict=True)]
    exact = [stats.multivariate_normal(cov=own).logpdf(y) for own in covariances]
    np.testing.assert_allclose(log_evidence(y), np.transpose(exact))


@pytest.mark.parametrize(
    "name", helpers.slow_except(["right, 30 simulations", "right, 400 trials"])
)
def test_false_alarms_are_within_the_level(name):
    helpers.assert_rate_at_most([not check(name, seed, 0.1).passed for seed in range(80)], 0.1)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_probabilities_that_are_rounded_to_0_and_1_pass(dtype):
    models, y = simulations(0, 3000, 200)
    probs = special.softmax(log_evidence(y), axis=1).astype(dtype)
    assert (probs == 1).mean() > 0.1 and judge(probs, models, level=1e-4).passed


@pytest.mark.parametrize(
    ("evidence", "prior", "kind", "cause", "size"),
    [
        (lambda y: 2 * log_evidence(y), None, "overconfident", None, 2),
        (lambda y: log_evidence(y) / 2, None, "underconfident", None, 0.5),
        (log_evidence, [0.7, 0.15, 0.15], "bias", "other_prior", -np.log(0.7 / 0.15)),
        (lambda y: log_evidence(y) + np.array([0, 2, 0]), None, "bias", "lost_constant", 2),
        (lambda y: log_evidence(y) + np.array([0, 0, 300]), None, "bias", "lost_constant", 300),
        (lambda y: log_evidence(y[:, :5]), None, "ignores_data", "unused_information", None),
        (lambda y: np.zeros((len(y), 3)), None, "ignores_data", "unused_information", None),
    ],
)
def test_each_fault_is_named_with_its_size(evidence, prior, kind, cause, size):
    models, y = simulations(0, 2000, prior=prior)
    report = judge(true_models=models, log_evidence=evidence(y), data=y, names=NAMES)
    helpers.assert_surely_rejected(report)
    assert [(own.kind, own.cause) for own in report.diagnosis] == [(kind, cause)]
    assert report.diagnosis[0].size == (size and pytest.approx(size, rel=0.3))
    assert bool(report.regions) == (kind == "ignores_data")


def test_the_prior_turns_evidences_into_probabilities():
    models, y = simulations(0, 2000, prior=[0.7, 0.15, 0.15])
    prior = {"noisy": 0.15, "null": 0.7, "shift": 0.15}
    assert judge(models, log_evidence=log_evidence(y), prior=prior, names=NAMES, level=1e-4).passed


def test_a_region_says_for_which_data_a_model_is_misjudged():
    models, y = simulations(0, 3000)
    logs = log_evidence(y) + np.where(y[:, [0]] > 1, [0, 0, 3], 0)
    region = judge(true_models=models, log_evidence=logs, data=y).regions[0]
    assert region.text.startswith("Where data[0] is above") and y[region.simulations, 0].min() > 0.5


def test_every_spelling_gives_the_same_p_value():
    models, y = simulations(0, 200)
    probs = special.softmax(1.3 * log_evidence(y), axis=1)
    table, named = pd.DataFrame(probs, columns=NAMES), np.array(NAMES)[models]
    reports = [
        judge(probs, models),
        judge(probs, np.eye(3)[models]),
        judge(probs.tolist(), models[:, None]),
        judge(table, named),
        judge(dict(table.items()), pd.Series(named), names=NAMES),
    ]
    assert len({report.p_value for report in reports}) == 1
    pair, factor = models < 2, log_evidence(y) @ [-1, 1, 0]
    by_factor = judge(true_models=models[pair], log_evidence=factor[pair])
    np.testing.assert_allclose(by_factor.probabilities[:, 1], special.expit(factor[pair]))


def test_data_may_vary_in_size():
    models, y = simulations(0, 600)
    data = [own[: 5 + k % 16] for k, own in enumerate(y)]
    right = np.vstack([log_evidence(own[None]) for own in data])
    assert judge(true_models=models, log_evidence=right, data=data, level=1e-4).passed
    helpers.assert_surely_rejected(judge(models, log_evidence=log_evidence(y[:, :5]), data=data))


def test_failed_simulations_are_named_and_too_many_bar_a_pass():
    models, y = simulations(0, 300)
    logs = log_evidence(y)
    logs[[4, 9], 1], logs[20, (models[20] + 1) % 3] = np.nan, -np.inf
    report = judge(true_models=models, log_evidence=logs, level=1e-4)
    assert report.passed and report.failed.tolist() == [4, 9]
    logs[100:130] = np.nan
    assert judge(true_models=models, log_evidence=logs, level=1e-4).verdict == "inconclusive"
    assert judge(true_models=models, log_evidence=logs + np.array([9, 0, 0])).verdict == "fail"
    assert (
        judge(true_models=models[:4], log_evidence=logs[:4], level=1e-4).verdict == "inconclusive"
    )


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"true_models": None}, TypeError, "Give the true models"),
        ({"log_evidence": np.zeros((4, 2))}, TypeError, "either probabilities or log_evidence"),
        ({"probabilities": np.full((4, 2), 0.7)}, ValueError, "row sums"),
        ({"true_models": [0, 1, 2, 1]}, ValueError, "from 0 to 1"),
        ({"true_models": [0, 1]}, ValueError, "must have shape"),
        ({"true_models": list("abab")}, ValueError, "Give names="),
        ({"names": ["a"]}, ValueError, "2 different names"),
        ({"prior": [0.2, 0.2]}, ValueError, "sum of 1"),
        ({"data": np.zeros(3)}, ValueError, "one row for each"),
    ],
)
def test_bad_input_is_refused(arguments, error, words):
    with pytest.raises(error, match=words):
        judge(**{"probabilities": np.full((4, 2), 0.5), "true_models": [0, 1, 0, 1]} | arguments)


@pytest.mark.slow
def test_dynestys_evidences_pass_until_a_constant_is_left_out():
    import dynesty

    random = np.random.default_rng(0)
    models = random.integers(2, size=80)
    y = random.normal(random.normal(0, MEAN_SDS[models]), size=(8, 80)).T

    def nested(data):
        def without_constant(mean):
            return -((data - mean[0]) ** 2).sum() / 2

        sampler = dynesty.NestedSampler(without_constant, special.ndtri, 1, nlive=50, rstate=random)
        sampler.run_nested(dlogz=0.5, print_progress=False)
        return sampler.results.logz[-1]

    logs = np.column_stack([stats.norm.logpdf(y).sum(1), list(map(nested, y))])
    constant = np.array([0, 4 * np.log(2 * np.pi)])
    assert judge(true_models=models, log_evidence=logs - constant, data=y, level=1e-4).passed
    report = judge(true_models=models, log_evidence=logs, data=y)
    helpers.assert_surely_rejected(report)
    assert report.diagnosis[0].cause == "lost_constant"


@pytest.mark.slow
@pytest.mark.peers
def test_bayesflows_model_comparison():
    bf, keras = library("bayesflow"), library("keras")
    keras.utils.set_random_seed(0)

    def batch(seed, total, prior=None):
        models, y = simulations(seed, total, prior=prior)
        summaries = np.column_stack([4 * abs(y.mean(1)), 4 * np.log(y.std(1))]).astype("f4")
        return {"model_indices": np.eye(3, dtype="f4")[models], "summaries": summaries}, y

    def trained(prior):
        adapter = bf.Adapter().rename("summaries", "inference_conditions")
        adapter = adapter.rename("model_indices", "inference_variables")
        network = bf.networks.MLP((32, 32), dropout=0)
        if is_estimator := hasattr(bf, "estimators"):  # BayesFlow has renamed the class.
            rules = {"entropy": bf.scoring_rules.CrossEntropyScore()}
            scoring = bf.networks.ScoringRuleNetwork(scoring_rules=rules, subnet=network)
            made = bf.estimators.ModelComparisonEstimator(
                inference_network=scoring, adapter=adapter
            )
        else:
            made = bf.approximators.ModelComparisonApproximator(
                num_models=3, classifier_network=network, adapter=adapter
            )
        made.compile(
            optimizer=keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(1e-2, 600))
        )
        dataset = bf.OfflineDataset(batch(0, 30_000, prior)[0], 500, adapter)
        made.fit(dataset=dataset, epochs=10, verbose=0)
        given = {"conditions": {"summaries": held_out["summaries"]}}
        return made.estimate(**given)["model_probs"] if is_estimator else made.predict(**given)

    held_out, y = batch(1, 600)
    assert judge(trained(None), held_out["model_indices"], data=y, level=1e-4).passed
    report = judge(trained([0.8, 0.1, 0.1]), held_out["model_indices"], data=y)
    assert report.p_value < NO_CHANCE and report.diagnosis[0].quantities == ("model 0",)
