"""Files of earlier releases open whole, and what a file claims is checked."""

import json
import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sbival
from sbival.core.facts import RunFacts, SamplerFacts
from tests.helpers import assert_same, simulator
from tests.io.storage.test_checkpoint import SAMPLES, pieces

PILOT = "A pilot of 16 fits chose to thin by 2. That is the cap; the chains need 40 or more."


def edited(source, target, change):
    """Copy an archive, with the keys that `change(header)` returns replaced in its header."""
    with np.load(source) as old:
        header = json.loads(old["header.json"])
        members = {name: old[name] for name in old if name != "header.json"}
    np.savez(target, **members)
    with zipfile.ZipFile(target, "a") as new:
        new.writestr("header.json", json.dumps(header | change(header)))
    return target


def test_a_run_of_each_version_opens_as_the_same():
    old, new = (sbival.load_run(SAMPLES / f"run-v{version}.npz") for version in (1, 2))
    assert_same(*((run.truth, run.data, run.draws, run.info) for run in (old, new)))
    assert {why.kind for run in (old, new) for why in run.failures.values()} == {"raised"}
    assert new.facts.truth_checksum is not None


def test_version_1_kept_its_facts_in_settings_and_sentences(tmp_path):
    settings = {
        "sampler": {"kernel": "NUTS", "num_warmup": 50, "thinning": 2},
        "structure": {"network": False, "library": "PyMC", "centred_sites": ["a"]},
        "unchecked": [
            "b, c, of which the sampler returns no draws, and so the log-likelihood too."
        ],
        "coordinates": {"mu": [["x", "y"]]},
        "truth_checksum": 7,
    }
    failures = [
        [0, "prior", "absurd simulated data (y reaches 1e+20)"],
        [1, "sampler", "the fit has no draws"],
        [2, "sampler", "its process died, with SIGKILL(-9)"],
        [3, "quantity", "a reason of the user's"],
    ]
    more = {"failures": failures, "notes": [f"{PILOT} Raise max_thinning."]}
    file = edited(
        SAMPLES / "run-v1.npz",
        tmp_path / "old.npz",
        lambda header: more | {"settings": header["settings"] | settings},
    )
    run = sbival.load_run(file)
    assert "pm.Deterministic" in (cures := run.facts.sampler.cures)["funnel"]
    assert run.facts == RunFacts(
        sampler=SamplerFacts(num_warmup=50, thinning=2, centred_sites=("a",), cures=cures),
        coordinates={"mu": [["x", "y"]]},
        undrawn=("b", "c"),
        thinning_needed=40,
        truth_checksum=7,
        is_replayable=True,
    )
    assert (run.notes, set(settings) & set(run.settings)) == ((PILOT,), {"sampler"})
    kinds = [why.kind for why in run.failures.values()]
    assert kinds == ["absurd_data", "no_draws", "lost", "other"]
    run.save(file)
    again = sbival.load_run(file)
    assert (again.facts, again.failures) == (run.facts, run.failures)


def test_the_settings_of_a_run_made_by_hand_stay_as_they_were(tmp_path):
    settings = {"sampler": "emcee", "structure": 3}
    file = edited(SAMPLES / "run-v1.npz", tmp_path / "old.npz", lambda _: {"settings": settings})
    assert ((run := sbival.load_run(file)).settings, run.facts) == (settings, RunFacts())


@pytest.mark.parametrize(
    "claim",
    [
        {"facts": []},
        {"facts": {"unknown": 1}},
        {"facts": {"has_data": "no"}},
        {"facts": {"overdue": [-1]}},
        {"facts": {"undrawn": "mu"}},
        {"facts": {"coordinates": {"mu": [[1]]}}},
        {"facts": {"sampler": {"thinning": 2.5}}},
        {"facts": {"sampler": {"cures": {"gout": "Rest."}}}},
        {"failures": [[0, "sampler", "It broke.", "gout"]]},
    ],
)
def test_a_claim_of_the_wrong_type_is_damage(claim, tmp_path):
    with pytest.raises(ValueError, match=r"is damaged.*cannot be"):
        sbival.load_run(edited(SAMPLES / "run-v2.npz", tmp_path / "run.npz", lambda _: claim))


def chaotic(y, numbers=jnp, rate=3.9):
    """Its draws depend on the last bit of the data."""
    x, draws = 0.5 + 0.4 * numbers.sin(y @ numbers.ones((2, 2)) + y), []
    for _ in range(60):
        draws.append(x := rate * x * (1 - x))
    return numbers.stack(draws[-9:])


def as_old_version(directory, version, sampler):
    """Store fits as that version did, whose other compilation changed the data's last bit."""
    with jax.default_matmul_precision("default"):
        model = sbival.Simulator(
            simulator().prior, lambda *args: jnp.nextafter(simulator().likelihood(*args), 99)
        )
        old = sbival.simulate(model, sampler, num_simulations=5, checkpoint=directory)
    sbival.simulate(simulator(), sampler, num_simulations=1, checkpoint=directory / "now")
    manifest = json.loads((file := directory / "manifest.json").read_text())
    now = json.loads((directory / "now/manifest.json").read_text())
    manifest["programs"]["simulator"] = now["programs"]["simulator"]
    for key in ("precision", "caveats", "thinning_needed", "changing", "id")[: 4 + (version == 1)]:
        del manifest[key]
    manifest["platform"]["sbival"] = "0.0.1"
    file.write_text(json.dumps(manifest | {"format_version": version, "closures": {}}))
    for piece in pieces(directory) if version == 1 else ():
        edited(piece, piece, lambda _: {"checkpoint": None})
    return old


def resumed(directory, sampler, **options):
    return sbival.simulate(simulator(), sampler, num_simulations=8, checkpoint=directory, **options)


@pytest.mark.parametrize("is_external", [False, True])
def test_a_chaotic_chain_of_version_2_resumes_and_an_edited_one_does_not(tmp_path, is_external):
    def sampler(rate):
        if is_external:
            return sbival.external(lambda seed, y: chaotic(y, np, rate))
        return lambda key, y: chaotic(y, jnp, rate)

    old = as_old_version(tmp_path, 2, sampler(3.9))
    assert not np.allclose(resumed(None, sampler(3.9)).draws[:5], old.draws, atol=0.01)
    with pytest.raises(ValueError, match="another run: the sampler"):
        resumed(tmp_path, sampler(3.8), trust_checkpoint=is_external)
    for count in (5, 8):
        run = resumed(tmp_path, sampler(3.9))
        assert_same(run.draws[:5], old.draws)
        assert run.settings["resumed_fits"] == count


def test_a_chain_of_version_1_that_cannot_be_repeated_opens_on_trust(tmp_path):
    old = as_old_version(tmp_path, 1, lambda key, y: chaotic(y * (1 + 2e-7)))
    with pytest.raises(ValueError, match=r"compiled it in another way.*trust_checkpoint=True"):
        resumed(tmp_path, lambda key, y: chaotic(y))
    for trusted in (True, False):
        run = resumed(tmp_path, lambda key, y: chaotic(y), trust_checkpoint=trusted)
        assert_same(run.draws[:5], old.draws)
        assert "resumed on trust" in run.notes[1]


def test_the_facts_and_notes_of_a_run_in_parts_are_those_of_the_whole(tmp_path):
    chain = sbival.MarkovChain(lambda key, y, _: y + jnp.arange(40.0)[:, None], max_thinning=2)
    whole = sbival.simulate(simulator(), chain, num_simulations=70, checkpoint=tmp_path)
    options = {"num_simulations": 70, "checkpoint": tmp_path, "stop_early": True, "level": 1e-300}
    joined = sbival.validate(simulator(), chain, **options).run
    assert joined.notes == ("70 fits were resumed from the checkpoint.", *whole.notes)
    assert joined.facts == whole.facts
    assert whole.facts.thinning_needed > 2
