"""A discrete parameter's findings are about its values' probabilities."""

import re

import numpy as np
import pytest
from scipy import special

from tests.helpers import firmly


def judged(change):
    random = np.random.default_rng(0)
    k = random.integers(3, size=2000)
    y = random.normal(k)
    logs = change(-((y[:, None] - np.arange(3)) ** 2) / 2, y[:, None])
    draws = (logs[:, None] + random.gumbel(size=(2000, 99, 3))).argmax(2)
    return firmly.check({"k": draws}, {"k": k}, data=y), special.softmax(logs, axis=1), k


def figures(text):
    return [float(number) / 100 for number in re.findall(r"([\d.]+)%", text)]


def test_a_wrong_prior_is_told_by_the_value_that_gets_too_much():
    report, probs, k = judged(lambda logs, y: logs + np.array([0, 0, 1]))
    assert report.diagnosis[0].text.startswith("k is drawn as 2 too often")
    expected = [probs[:, 2].mean(), (k == 2).mean()]
    assert figures(report.diagnosis[0].text) == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize(
    "change",
    [
        lambda logs, y: 3 * logs,
        lambda logs, y: logs / 3,
        lambda logs, y: logs + (y > 1.5) * [0, 2, 0],
    ],
)
def test_no_finding_speaks_of_a_width(change):
    report = judged(change)[0]
    texts = [own.text for own in (*report.diagnosis, *report.regions)]
    assert report.verdict == "fail" and "probabilit" in texts[0]
    assert not re.search(
        "narrow|wide|spread|posterior sd", f"{texts} {report.quantities['k'].problem}"
    )
