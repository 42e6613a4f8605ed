import json

import pytest

from tests.pinned import runs

NUMBERS, WORDING = (json.loads(runs.file_of(part).read_text()) for part in ("numbers", "wording"))


@pytest.fixture(scope="module", params=runs.RUNS)
def name(request):
    """The module scope puts the two tests of a run next to each other, so a worker gets both."""
    return request.param


def test_ranks_p_values_verdict_and_kinds_of_finding_are_as_pinned(name):
    numbers, pinned = runs.outcome(name)["numbers"], NUMBERS[name]
    assert numbers["ranks"] == pinned["ranks"]
    assert numbers["p_value"] == pytest.approx(pinned["p_value"], rel=1e-3)
    assert numbers["p_values"] == pytest.approx(pinned["p_values"], rel=1e-3)
    assert (numbers["verdict"], numbers["kinds"]) == (pinned["verdict"], pinned["kinds"])


def test_wording_is_as_pinned(name):
    assert runs.outcome(name)["wording"] == WORDING[name]
