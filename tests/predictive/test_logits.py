import functools
import json
import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special

from sbival import cli, predictive
from sbival.predictive.arrays import ProbabilitiesAsLogitsWarning

RANDOM = np.random.default_rng(0)
TABLE, COLUMN = RANDOM.normal(size=(200, 3)), RANDOM.normal(size=200)
LABELS = (RANDOM.random(200) < special.expit(COLUMN)).astype(int)
TAKERS = [
    lambda logits, labels: predictive.fit_temperature(COLUMN, LABELS)(logits),
    lambda logits, labels: predictive.group_bootstrap(
        functools.partial(predictive.log_loss, logits=True), logits, labels, groups=np.arange(200)
    ),
    *(
        functools.partial(function, logits=True)
        for function in (
            predictive.brier_score,
            predictive.brier_decomposition,
            predictive.classification_calibration_error,
            predictive.ece_noise_floor,
            predictive.log_loss,
            predictive.reliability_curve,
        )
    ),
]


def test_fit_temperature_warns_of_probabilities_and_not_of_their_logs():
    probs, labels = [[0.9, 0.1]] * 40, [0, 0, 0, 1] * 10
    with pytest.warns(UserWarning, match="look like probabilities") as caught:
        predictive.fit_temperature(probs, labels)
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="look like probabilities"):
        predictive.fit_temperature(special.expit(COLUMN), LABELS)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert predictive.fit_temperature(np.log(probs), labels).temperature == pytest.approx(2)


@pytest.mark.parametrize("function", TAKERS)
def test_everything_that_takes_logits_warns_of_probabilities(function):
    for probs in (special.softmax(TABLE, axis=1).round(2), special.expit(COLUMN)):
        with pytest.warns(ProbabilitiesAsLogitsWarning, match="look like probabilities"):
            function(probs, LABELS)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "logits", [TABLE, COLUMN, COLUMN / 1000, TABLE % 1, 0 * TABLE, 0 * COLUMN, [0.2, 0.7]]
)
def test_honest_logits_get_no_warning(logits):
    labels = LABELS[: len(logits)]
    loss = functools.partial(predictive.log_loss, logits=True)
    np.testing.assert_allclose(loss(logits, labels), jax.jit(loss)(np.array(logits), labels), 1e-5)


@pytest.mark.filterwarnings("error:These logits")
@pytest.mark.parametrize("mistaken", [False, True])
def test_the_command_explains_probabilities_in_a_column_of_logits(mistaken, tmp_path, capsys):
    random = np.random.default_rng(0)
    probs = special.expit(column := random.normal(size=2000))
    logit, labels = probs if mistaken else column, (random.random(2000) < probs).astype(int)
    pd.DataFrame({"y": labels, "logit": logit}).to_csv(tmp_path / "table.csv", index=False)
    words = ["predictive", str(tmp_path / "table.csv"), "--json", "--level=0.0001"]
    assert cli.main(words) == mistaken
    report = json.loads(capsys.readouterr().out)
    assert any("look like probabilities" in text for text in report["notes"]) == mistaken
    assert any("look like probabilities" in text for text in report["diagnosis"][:1]) == mistaken
