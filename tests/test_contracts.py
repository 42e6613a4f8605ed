"""A diagnostic and a model adapter, each added from outside. `io/readers` has a reader's test."""

import dataclasses
import json

import jax
import numpy as np
import pytest
from scipy import stats

from sbival.core.findings import Finding
from sbival.core.protocols import SimulatorDetails
from sbival.diagnostics.candidates.quantities import Column
from sbival.diagnostics.contract import Evidence
from sbival.diagnostics.verdict import pipeline
from tests import helpers
from tests.helpers import NO_CHANCE, SD, firmly


class LastBit:
    """Is the truth's last bit set more often than that of the other candidates?"""

    IN_EARLY_LOOKS = True

    def init(self, criteria, first):
        return 0, 0.0

    def update(self, state, block):
        values, position = block.params[block.usable, :, 0], block.position[block.usable]
        odd = np.asarray(values).view(np.int32) & 1
        return state[0] + odd[np.arange(len(values)), position].sum(), state[1] + odd.mean(1).sum()

    def finish(self, state):
        observed, expected = state
        return Evidence(
            columns=[Column("last_bit", "last_bit", "joint")],
            p_values={"poisson": np.array([stats.poisson.sf(observed - 1, expected)])},
            finding=Finding("unclear", "The draws are truncated.", ("last_bit",)),
        )


@pytest.fixture
def with_last_bit(monkeypatch):
    monkeypatch.setattr(pipeline, "DIAGNOSTICS", [*pipeline.DIAGNOSTICS, LastBit()])


def truncated(key, y):
    return (helpers.sampler()(key, y).view(np.int32) & ~1).view(np.float32)


def test_a_diagnostic_from_outside_decides_the_verdict(with_last_bit, tmp_path):
    report = firmly.validate(helpers.simulator(), truncated, num_simulations=100, keep_draws=False)
    assert (report.verdict, next(iter(report.quantities))) == ("fail", "last_bit")
    assert "last_bit" not in report.ranks
    assert report.quantities["last_bit"].problem == "The draws are truncated."
    assert "The draws are truncated." in str(report)
    assert json.loads(json.dumps(report.to_dict()))["quantities"]["last_bit"]["rejected"]
    report.to_html(tmp_path / "page.html")
    assert "The draws are truncated." in (tmp_path / "page.html").read_text()
    assert report.plot().axes
    assert list(report.to_pandas()) == list(report.ranks)


def test_a_diagnostic_from_outside_can_stop_a_run(with_last_bit):
    assert firmly.validate(helpers.simulator(), truncated, stop_early=True).num_simulations == 32


def test_a_diagnostic_takes_its_part_of_the_level_and_changes_no_rank(request):
    before = helpers.check_arrays(0, bias=0.3)
    request.getfixturevalue("with_last_bit")
    after = helpers.check_arrays(0, bias=0.3)
    helpers.assert_same(after.ranks, before.ranks)
    assert after.quantities["last_bit"].p_value > NO_CHANCE
    assert after.quantities["tarp"].tests == before.quantities["tarp"].tests
    assert after.quantities["joint_bias"].p_value > before.quantities["joint_bias"].p_value


@dataclasses.dataclass
class Graph:
    """Stands for another library's model: each node is normal around its parent."""

    parents: dict
    observed: str

    def forward(self, key, given):
        values = dict(given)
        for own, (name, parent) in zip(
            jax.random.split(key, len(self.parents)), self.parents.items(), strict=True
        ):
            values.setdefault(name, values.get(parent, 0.0) + jax.random.normal(own))
        return values


class GraphAdapter:
    """It inherits nothing, and uses no private name."""

    log_likelihood = None

    def __init__(self, graph):
        self.graph = graph
        self.details = SimulatorDetails(
            notes=("Made from a graph.",), is_possible=lambda params, y: y < 4
        )

    def prior(self, key):
        values = self.graph.forward(key, {})
        return {name: value for name, value in values.items() if name != self.graph.observed}

    def likelihood(self, key, params):
        return self.graph.forward(key, params)[self.graph.observed]


@pytest.mark.parametrize(("spread", "verdict"), [(1, "pass"), (0.5, "fail")])
def test_a_model_adapter_from_outside_is_validated(spread, verdict):
    report = firmly.validate(
        GraphAdapter(Graph({"mu": None, "y": "mu"}, observed="y")),
        lambda key, y: {"mu": y / 2 + spread * SD * jax.random.normal(key, (99,))},
    )
    assert report.verdict == verdict
    assert "Made from a graph." in report.notes
    assert report.failed.tolist() == np.flatnonzero(report.run.data >= 4).tolist()
