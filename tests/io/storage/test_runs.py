import collections
import dataclasses
import json
import pathlib
import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sbival
from tests import helpers

SAMPLES = pathlib.Path(__file__).parents[1] / "samples"
Pair = collections.namedtuple("Pair", "second first")


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Box:
    content: np.ndarray


def test_a_loaded_run_is_checked_again_with_new_quantities(tmp_path):
    report = sbival.validate(helpers.simulator(), helpers.sampler(), num_simulations=100)
    report.run.save(tmp_path / "run")
    again = sbival.check(
        sbival.load_run(tmp_path / "run"),
        log_likelihood=helpers.log_likelihood,
        quantities={"sum": lambda theta, y: theta.sum()},
    )
    assert "sum" in again.ranks
    for name in ("theta[0]", "log_likelihood"):
        np.testing.assert_array_equal(again.ranks[name], report.ranks[name])


def test_structures_and_awkward_names_survive(tmp_path):
    def tree(x):
        return {"../a/b": Pair(x, [x + 1, None]), "é": (Box(x > 0),)}

    draws, truth, _ = helpers.arrays(0, total=5)
    sbival.Run(truth=tree(truth), draws=tree(draws), data=None).save(tmp_path / "run.npz")
    run = sbival.load_run(tmp_path / "run.npz")
    helpers.assert_same(run.draws["../a/b"].first, [draws + 1, None])
    helpers.assert_same(run.truth["é"][0].content, truth > 0)
    assert "../a/b.second[0]" in sbival.check(run).ranks


def test_a_version_1_run_opens_whole():
    run = sbival.load_run(SAMPLES / "run-v1.npz")
    assert (run.num_simulations, run.num_draws, run.settings["seed"]) == (12, 3, 0)
    good = np.setdiff1d(np.arange(12), run.failed)
    expected = run.data[good, None] + np.arange(3.0) * (run.info["seed"][good, None] % 7)
    np.testing.assert_array_equal(run.draws["mu"][good], expected)
    assert "a multiple of five" in run.failures[run.failed[0]].message
    assert run.truth["mu"].shape == (12,)


def test_other_files_are_refused_and_nothing_is_unpickled(tmp_path):
    np.savez(tmp_path / "plain.npz", draws=np.zeros(3))
    (tmp_path / "text").write_text("not a zip")
    with zipfile.ZipFile(SAMPLES / "run-v1.npz") as sample:
        members = {name: sample.read(name) for name in sample.namelist()}
    np.save(tmp_path / "pickle.npy", np.array([{}], object))
    newer = json.dumps(json.loads(members["header.json"]) | {"format_version": 99})
    for name, change in {
        "pickled": {"rejected.npy": (tmp_path / "pickle.npy").read_bytes()},
        "newer": {"header.json": newer},
    }.items():
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for member, content in (members | change).items():
                archive.writestr(member, content)
    for name, message in {
        "plain.npz": "not an sbival run",
        "text": "not an sbival run",
        "pickled": "allow_pickle=False",
        "newer": "Upgrade sbival",
        "": "is a directory",
    }.items():
        with pytest.raises(ValueError, match=message):
            sbival.load_run(tmp_path / name)


class Tensor:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


@pytest.mark.parametrize(
    "convert",
    [
        jnp.asarray,
        np.ndarray.tolist,
        Tensor,
        lambda x: jnp.asarray(x, jnp.bfloat16),
        lambda x: jnp.asarray(x, jnp.float8_e5m2),
    ],
)
def test_any_kind_of_array_is_saved_and_keeps_its_precision(convert, tmp_path):
    draws, truth, y = map(convert, helpers.arrays(0, total=5, num_draws=3))
    sbival.Run(truth={"a": truth}, draws={"a": draws}, data=y).save(tmp_path / "run")
    run = sbival.load_run(tmp_path / "run")
    for loaded, given in ((run.draws["a"], draws), (run.truth["a"], truth), (run.data, y)):
        assert loaded.dtype == np.asarray(given).dtype
        assert loaded.tolist() == np.asarray(given).tolist()


def test_the_other_fields_may_hold_jax_values_and_any_plain_keys(tmp_path):
    draws, truth, y = helpers.arrays(0, total=5)
    sbival.Run(
        truth=truth,
        draws=draws,
        data={(1, "a"): y, np.int64(2): 1.5},
        info={"divergences": jnp.arange(5), "steps": [1, 2, 3, 4, 5], "rate": np.float32(0.5)},
        failures={np.int64(3): ("sampler", "It raised.")},
        rejected=[jnp.int32(1)],
        num_chains=jnp.int32(1),
        settings={"seed": jax.random.key(7), "steps": {np.int8(1): jnp.ones(2, jnp.bfloat16)}},
    ).save(tmp_path / "run")
    run = sbival.load_run(tmp_path / "run")
    assert (list(run.data), run.data[2], run.num_chains) == ([(1, "a"), 2], 1.5, 1)
    assert (run.info["steps"] - run.info["divergences"]).tolist() == [1] * 5
    assert (run.failures[3].stage, run.rejected.tolist()) == ("sampler", [1])
    assert run.settings == {"seed": [0, 7], "steps": {"1": [1, 1]}}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"info": {"model": object()}}, r"info\['model'\] is a object"),
        ({"data": (np.zeros(5), "text")}, r"data\[1\] is a str"),
        ({"data": [[1.0], [2.0, 3.0]]}, "data is a list that NumPy cannot read"),
        ({"data": np.ma.masked_less(np.arange(5), 1)}, "masked entries"),
        ({"data": {frozenset(): np.zeros(5)}}, "dict key frozenset"),
        ({"settings": {"f": len}}, r"settings\['f'\] is a builtin"),
        ({"failures": {1: "It raised."}}, r"must be \(stage, message\)"),
    ],
)
def test_what_cannot_be_saved_is_named_and_leaves_no_file(fields, message, tmp_path):
    draws, truth, _ = helpers.arrays(0, total=5)
    with pytest.raises((TypeError, ValueError), match=message):
        sbival.Run(**{"truth": truth, "draws": draws, "data": None} | fields).save(tmp_path / "run")
    assert not list(tmp_path.iterdir())
