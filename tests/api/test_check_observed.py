import functools
import json
import pathlib

import jax
import numpy as np
import pytest

import sbival
from sbival import cli
from tests import helpers
from tests.helpers import NO_CHANCE, assert_rate_at_most
from tests.pinned.surface import key_paths


@functools.cache
def run(total=1000):
    draws, truth, y = helpers.arrays(0, total)
    return sbival.Run(truth=truth, data=y, draws=draws)


def posterior(y, count=200):
    noise = np.random.default_rng(0).normal(size=(*np.shape(y)[:-1], count, 2))
    return np.asarray(y)[..., None, :] / 2 + helpers.SD * noise


@pytest.mark.slow
@pytest.mark.study
def test_the_whole_verdict_keeps_its_level():
    answers = []
    for seed in range(100):
        draws, truth, y = helpers.arrays(seed, 101)
        given = sbival.Run(truth=truth[1:], data=y[1:], draws=draws[1:])
        answers.append(sbival.check_observed(given, y[0], level=0.1, seed=seed))
    assert_rate_at_most([own.verdict == "fail" for own in answers], 0.1)
    assert all((own.verdict == "fail") == (own.p_value <= 0.1) for own in answers)


def test_a_misspecified_observation_fails_in_words_on_a_page_and_in_json(tmp_path):
    named = sbival.Run(truth=run().truth, draws=run().draws, data={"<y>$": run().data})
    answer = sbival.check_observed(named, {"<y>$": [0.0, 9.0]})
    assert (answer.verdict, answer.typicality.p_value, answer.predictive) == (
        "fail",
        1 / 1001,
        None,
    )
    assert answer.typicality.summaries[0][:3] == ("<y>$[1]", 0, 9.0)
    assert str(answer).startswith("FAIL: the simulator does not make data like these.")
    with pytest.raises(AssertionError, match=r"\[1\] is 9"):
        answer.assert_passed()
    answer.to_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "&lt;y&gt;$[1] is 9" in page and "<y>" not in page and "data:image/png" in page
    stored = json.loads(json.dumps(answer.to_dict(), allow_nan=False))
    sample = pathlib.Path(__file__).parents[1] / "io" / "samples" / "observed-v1.json"
    assert stored["format_version"] == 1
    assert set(key_paths(json.loads(sample.read_text()))) <= set(key_paths(stored))


def test_an_outlier_among_too_few_simulations_is_inconclusive():
    answer = sbival.check_observed(run(100), [0.0, 9.0])
    assert answer.verdict == "inconclusive" and "takes 200 simulations" in answer.typicality.text


def test_several_data_sets_get_one_verdict_that_names_the_odd_one():
    observed = np.array([[0.0, 0.5], [-1.0, 0.0], [9.0, 9.0]])
    assert sbival.check_observed(run(), observed[:2], level=NO_CHANCE).passed
    answer = sbival.check_observed(run(), observed)
    assert (answer.verdict, answer.num_observed) == ("fail", 3)
    assert answer.typicality.p_values.argmin() == answer.typicality.summaries[0].data_set == 2
    assert "data set 2" in str(answer) and len(answer.plot().axes) == 3
    one = [sbival.check_observed(run(), own).to_dict() for own in (observed[0], observed[:1])]
    assert one[0] == one[1]


def test_a_shift_of_all_data_sets_fails_only_if_their_parameters_are_independent():
    observed = np.random.default_rng(0).normal([1.5, -1.5], size=(10, 2))
    shared = sbival.check_observed(run(), observed)
    assert shared.typicality.verdict == "pass" and "independent=True" in str(shared)
    assert sbival.check_observed(run(), observed, independent=True).typicality.verdict == "fail"
    with pytest.raises(TypeError, match="True or False"):
        sbival.check_observed(run(), observed, independent="no")


def numpy_simulator():
    return sbival.Simulator(
        sbival.external(lambda seed: np.random.default_rng(seed).normal(size=2)),
        sbival.external(lambda seed, theta: np.random.default_rng(seed).normal(theta)),
    )


@pytest.mark.parametrize(
    "simulator", [helpers.simulator(), numpy_simulator(), np.random.default_rng(0).normal]
)
def test_predictions_fail_only_draws_that_do_not_fit_the_data(simulator):
    def judged(draws):
        return sbival.check_observed(run(), [1.0, 0.0], draws=draws, simulator=simulator)

    right, wrong = judged(posterior([1.0, 0.0])), judged(posterior([-15.0, 0.0]))
    assert right.predictive.p_value > 0.3 and "conservative" in right.predictive.text
    assert (wrong.verdict, wrong.predictive.p_value) == ("fail", 1 / 2001)
    assert wrong.predictive.summaries[0].name == "data[0]" and len(wrong.plot().axes) == 5


def test_each_of_several_data_sets_is_predicted_from_its_own_draws():
    observed = np.array([[3.0, 0.0], [-1.0, 0.0]])
    draws = posterior(observed) + np.array([0, 10])[:, None, None]
    answer = sbival.check_observed(run(), observed, draws=draws, simulator=helpers.simulator())
    assert answer.predictive.p_values[0] > 0.1 and answer.predictive.verdict == "fail"
    assert "data set 1" in answer.predictive.text


def test_predictions_that_mostly_break_are_inconclusive():
    answer = sbival.check_observed(
        run(),
        [0.0, 0.0],
        draws=posterior([0.0, 0.0]),
        level=NO_CHANCE,
        simulator=lambda theta: np.where(theta > 0, np.random.default_rng(0).normal(theta), np.nan),
    )
    assert answer.verdict == "inconclusive" and "NaN" in answer.predictive.text


@pytest.mark.slow
def test_a_numpyro_model_takes_its_data_and_its_samples_as_they_are():
    import numpyro
    import numpyro.distributions as dist

    def model(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal()), 1).expand([30]), obs=y)

    def exact(key, data):
        return {"mu": data["y"].sum() / 31 + jax.random.normal(key, (99,)) / 31**0.5}

    simulator = sbival.from_numpyro(model, np.zeros(30))
    report, y = sbival.validate(simulator, exact), np.random.default_rng(0).normal(size=30)

    def judged(own):
        draws = exact(jax.random.key(0), {"y": own})
        return sbival.check_observed(report, own, draws=draws, simulator=simulator)

    assert judged(y).predictive.verdict == judged(y).draws.verdict == "pass"
    assert (judged(4 * y).typicality.verdict, judged(4 * y).predictive.verdict) == ("fail", "fail")


@pytest.mark.slow
def test_draws_come_as_their_library_returns_them():
    xarray = helpers.library("xarray")
    named = sbival.Run(truth={"b": run().truth}, draws={"b": run().draws}, data=run().data)
    draws = posterior([1.0, 0.0])

    def judged(fit):
        return sbival.check_observed(named, [1.0, 0.0], draws=fit, level=NO_CHANCE)

    fit = xarray.Dataset({"b": (("chain", "draw", "axis"), draws.reshape(2, 100, 2))})
    assert judged(fit).draws.unseen == judged({"b": draws.tolist()}).draws.unseen is not None
    assert judged(fit / 20).verdict == "inconclusive"
    with pytest.raises(ValueError, match="fit by Bambi"):
        judged(fit.assign_attrs(modeling_interface="bambi"))


def test_weighted_draws_are_judged_with_their_weights():
    wide = 5 * posterior([0.0, 0.0], 20_000)
    weights = helpers.log_posterior(wide, 0.0) - helpers.log_posterior(wide, 0.0, 5.0)
    verdicts = [
        sbival.check_observed(run(), [0.0, 0.0], draws=fit, level=NO_CHANCE).verdict
        for fit in (sbival.Fit(wide, log_weights=weights), wide)
    ]
    assert verdicts == ["pass", "inconclusive"]


def test_a_fixed_covariate_in_another_precision_is_no_outlier():
    data = {"y": run().data, "x": np.full((1000, 3), 1 / 3, np.float32)}
    given = sbival.Run(truth=run().truth, draws=run().draws, data=data)
    assert sbival.check_observed(given, {"y": [0, 0], "x": [0.333333] * 3}).typicality.p_value > 0.2


@pytest.mark.parametrize(
    ("observed", "options", "error", "message"),
    [
        ([0.0, 1.0, 2.0], {}, ValueError, r"shape \(3,\) for data, but a simulated .* \(2,\)"),
        (np.zeros((2, 5)), {}, ValueError, r"\[M, 2\]"),
        (np.zeros((0, 2)), {}, ValueError, "shape"),
        ([0.0, np.nan], {}, ValueError, r"NaN or infinity in 1 of the 2 values .* index \(1,\)"),
        ([[0, 0], [np.inf, 0]], {}, ValueError, r"index \(1, 0\)"),
        ({"a": 0.0, "b": 0.0}, {}, ValueError, "the arrays a, b, but the run has data"),
        (["a", "b"], {}, TypeError, "real numbers"),
        ([0, 0], {"simulator": abs}, TypeError, "draws is missing"),
        ([0, 0], {"draws": np.zeros((9, 3)), "simulator": abs}, ValueError, r"\[S, 2\]"),
        ([0, 0], {"draws": np.zeros((9, 2)), "simulator": np.sum}, ValueError, "a row for each"),
        ([0, 0], {"embedding": np.zeros((1000, 2))}, TypeError, "must be a function"),
        (None, {}, TypeError, "observed is None"),
        ((-9, 0), {"embedding": lambda y: (y + 8) ** 0.5}, ValueError, "observed data set 0"),
        ([0, 0], {"level": 5}, ValueError, "level"),
    ],
)
def test_bad_input_is_refused(observed, options, error, message):
    with pytest.raises(error, match=message):
        sbival.check_observed(run(), observed, **options)


def test_a_run_without_data_or_a_simulator_without_code_is_refused():
    with pytest.raises(ValueError, match="no simulated data"):
        sbival.check_observed(sbival.check(run().draws, run().truth), [0, 0])
    stored = sbival.from_simulations(run().truth, run().data)
    with pytest.raises(TypeError, match="cannot make new ones"):
        sbival.check_observed(run(), [0, 0], draws=np.zeros((9, 2)), simulator=stored)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("o.npy", None),
        ("o.csv", "data[1],data[0]\n9,0.5\n"),
        ("o.csv", "Measured\n\nDATA.2;DATA.1\n9;0,5\n"),
        ("o.csv", "a,b\n0.5,9\n"),
        ("o.csv", "y\n0.5\n9\n"),
    ],
)
def test_the_command_reads_observed_data_as_users_save_them(name, text, tmp_path, capsys):
    run().save(tmp_path / "run.npz")
    path = tmp_path / name
    path.write_text(text) if text else np.save(path, [0.5, 9])
    words = ["check", "--draws", str(tmp_path / "run.npz"), "--observed", str(path), "--json"]
    assert cli.main(words) == 1
    found = json.loads(capsys.readouterr().out)["typicality"]["summaries"][0]
    assert (found["name"], found["observed"]) == ("data[1]", 9)


def test_the_command_passes_writes_a_page_and_refuses(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("draws", "truth", "data"):
        np.save(name, getattr(run(), name))
    np.save("good", [0.0, 0.0])
    np.save("bad", [0.0, np.nan])
    words = ["check", "--draws", "draws.npy", "--truth", "truth.npy", "--level", "1e-6"]
    whole = [*words, "--data", "data.npy", "--observed"]
    assert cli.main([*whole, "good.npy", "--html", "page.html"]) == 0
    assert "PASS" in pathlib.Path("page.html").read_text()
    for wrong, message in (
        ([*whole, "bad.npy"], "NaN"),
        ([*whole, "good.npy", "--only", "a"], "does not take --only"),
        ([*words, "--observed", "good.npy"], "--data FILE"),
    ):
        assert cli.main(wrong) == 2
        assert message in capsys.readouterr().err
