"""A diagnostic and a model adapter, each added from outside. `io/readers` has a reader's test."""

import dataclasses
import functools
import json

import jax
import numpy as np
import pytest
from scipy import stats

import sbival
from sbival.core.protocols import SimulatorDetails
from sbival.diagnostics.candidates.quantities import Column
from sbival.diagnostics.contract import Evidence
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.data import summaries
from sbival.diagnostics.verdict import pipeline
from sbival.explain.report import judge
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
            suggests="rounding",
        )


class SecondOpinion:
    """Gives a p-value for the first parameter, which the rank diagnostic tests too."""

    IN_EARLY_LOOKS = True

    def init(self, criteria, first):
        return first.layout.columns[0]

    def update(self, state, block):
        return state

    def finish(self, state):
        return Evidence([state], {"opinion": np.array([1e-9])})


@pytest.fixture
def with_last_bit(monkeypatch):
    init = functools.partial(pipeline.init, diagnostics=(*pipeline.DIAGNOSTICS, LastBit()))
    monkeypatch.setattr(pipeline, "init", init)


def check_with(diagnostics, bias):
    draws, truth, y = helpers.arrays(0, bias=bias)
    run = sbival.Run(truth=truth, data=y, draws=draws)
    criteria = Criteria(seed=0, level=0.01, log_density=lambda theta, y: -(theta**2).sum())
    return judge(run, pipeline.check_whole(run, criteria, diagnostics))


def p_values(report):
    return {name: result.p_value for name, result in report.quantities.items()}


def truncated(key, y):
    return (helpers.sampler()(key, y).view(np.int32) & ~1).view(np.float32)


def test_a_diagnostic_from_outside_decides_the_verdict(with_last_bit, tmp_path):
    report = firmly.validate(helpers.simulator(), truncated, num_simulations=100, keep_draws=False)
    assert (report.verdict, next(iter(report.quantities))) == ("fail", "last_bit")
    assert "last_bit" not in report.ranks
    assert (report.diagnosis[0].kind, report.diagnosis[0].quantities) == ("rounding", ("last_bit",))
    assert "fails the test of last_bit" in str(report)
    assert json.loads(json.dumps(report.to_dict()))["quantities"]["last_bit"]["rejected"]
    report.to_html(tmp_path / "page.html")
    assert "fails the test of last_bit" in (tmp_path / "page.html").read_text()
    assert report.plot().axes
    assert list(report.to_pandas()) == list(report.ranks)


def test_a_diagnostic_from_outside_can_stop_a_run(with_last_bit):
    assert firmly.validate(helpers.simulator(), truncated, stop_early=True).num_simulations == 32


def test_a_diagnostic_takes_its_part_of_the_level_and_changes_no_rank():
    before = check_with(pipeline.DIAGNOSTICS, bias=0.3)
    after = check_with((*pipeline.DIAGNOSTICS, LastBit()), bias=0.3)
    helpers.assert_same(after.ranks, before.ranks)
    assert after.quantities["last_bit"].p_value > NO_CHANCE
    assert after.quantities["tarp"].tests == before.quantities["tarp"].tests
    assert after.quantities["joint_bias"].p_value > before.quantities["joint_bias"].p_value


def test_the_tests_of_one_column_are_merged():
    before = check_with(pipeline.DIAGNOSTICS, bias=0)
    after = check_with((SecondOpinion(), *pipeline.DIAGNOSTICS), bias=0)
    tests = before.quantities["theta[0]"].tests
    assert after.quantities["theta[0]"].tests == {**tests, "opinion": 1e-9}
    assert [name for name, result in after.quantities.items() if result.rejected] == ["theta[0]"]
    assert after.quantities.keys() == before.quantities.keys()


@pytest.mark.parametrize("order", [(9, 8, 7, 6, 5, 4, 3, 2, 1, 0), (1, 3, 5, 7, 9, 0, 2, 4, 6, 8)])
def test_the_order_of_the_diagnostics_changes_no_result(order):
    diagnostics = (*pipeline.DIAGNOSTICS, LastBit(), SecondOpinion())
    assert len(order) == len(diagnostics)
    usual = check_with(diagnostics, bias=0.25)
    other = check_with(tuple(diagnostics[k] for k in order), bias=0.25)
    assert p_values(other) == pytest.approx(p_values(usual), rel=1e-12, abs=0)
    helpers.assert_same(other.ranks, usual.ranks)
    assert (other.verdict, other.diagnosis) == (usual.verdict, usual.diagnosis)
    assert other.sensitivity == usual.sensitivity


def test_labels_change_no_p_value_and_no_kind_of_finding(monkeypatch):
    draws, truth, y = helpers.arrays(0, total=1000)
    draws[y[:, 0] > 1, :, 0] += 0.5
    series = np.random.default_rng(0).normal(y[:, :1], size=(1000, 6))

    def check(parameters, leaves, quantity):
        report = sbival.check(
            *(dict(zip(parameters, np.moveaxis(x, -1, 0), strict=True)) for x in (draws, truth)),
            data=dict(zip(leaves, (y, series), strict=True)),
            quantities={quantity: lambda params, _: params[parameters[0]] ** 2},
        )
        findings = [*report.diagnosis, *(region.finding for region in report.regions)]
        assert report.regions
        return list(p_values(report).values()), [(f.kind, f.size, f.cause) for f in findings]

    plain = check(("a", "b"), ("x", "y"), "square")
    moments = summaries._moments
    monkeypatch.setattr(
        summaries, "_moments", lambda *a: {f"is {k} of": v for k, v in moments(*a).items()}
    )
    # The names are in the same alphabetical order, which sets the order of the columns.
    odd = ("is a: its b", "product of a and b"), ("the posterior mean of is a: its b", "y of z")
    assert check(*odd, "shape") == plain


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
