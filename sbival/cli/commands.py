"""What each command calls and prints."""

import contextlib
import dataclasses
import json
import re
import sys
import time
from argparse import Namespace
from typing import Any

import sbival
from sbival.cli.options import SAMPLER_FLAGS

_STATUS = {"pass": 0, "fail": 1, "inconclusive": 3}


def execute(options: Namespace) -> int:
    """Run the command, and return its exit status."""
    sbival.tune_jax(cache=True)
    if options.command == "demo":
        return _demo(options)
    judge = {"run": _run, "check": _check, "predictive": _predictive}[options.command]
    # What the user's own code prints must not get into the report.
    with contextlib.redirect_stdout(sys.stderr):
        report = judge(options)
    report = dataclasses.replace(report, settings={"command": options.typed, **report.settings})
    print(json.dumps(report.to_dict(), indent=1) if options.json else report, flush=True)
    if options.html:
        report.to_html(options.html)
    return _STATUS[report.verdict]


def _picked(options: Namespace, *names: str) -> dict[str, Any]:
    """Return the named options that have a value, so that the others keep their defaults."""
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def _criteria(options: Namespace) -> dict[str, Any]:
    # A comma separates names too, except within an element's brackets.
    names = {
        option: [name for word in words for name in re.split(r",(?![^\[]*\])", word) if name]
        for option, words in _picked(options, "only", "exclude").items()
    }
    return _picked(options, "seed", "level", "tolerance", "max_failed") | names


def _run(options: Namespace) -> Any:
    from sbival.cli.targets import load_target

    settings = _picked(options, *SAMPLER_FLAGS)
    simulator, sampler = load_target(options.target, options.data, options.sampler, settings)
    of_run = _picked(options, "num_simulations", "stop_early", "time_limit", "fit_timeout")
    of_checkpoint = _picked(options, "checkpoint", "trust_checkpoint")
    return sbival.validate(simulator, sampler, **of_run, **of_checkpoint, **_criteria(options))


def _check(options: Namespace) -> Any:
    from sbival.diagnostics.candidates.fits import declare_chains
    from sbival.io.readers.formats.numpy_files import is_saved_run

    if options.observed and (unused := _picked(options, "only", "exclude")):
        raise ValueError(f"--observed does not take --{' or --'.join(unused)}. Leave that out.")
    about_files = _picked(options, "truth", "data", "axes", "weights", "log_weights", "warmup")
    about_files |= {"names": _names(options.names)} if options.names else {}
    if about_files or len(options.draws) > 1 or not is_saved_run(options.draws[0]):
        run = sbival.read_draws(options.draws, num_chains=options.num_chains, **about_files)
    elif (run := sbival.load_run(options.draws[0])).draws is not None and options.num_chains:
        if run.num_chains not in (None, options.num_chains):
            raise ValueError(f"The draws come in {run.num_chains} chains. Leave out --num-chains.")
        run = declare_chains(run, options.num_chains)
    if options.observed:
        return _check_observed(run, options)
    return sbival.check(run, **_criteria(options))


def _names(words: list[str]) -> dict[str, str] | list[str]:
    pairs = [word.split("=", 1) for word in words]
    if len(lengths := set(map(len, pairs))) > 1:
        raise ValueError("--names takes either pairs DRAWS=TRUTH or plain names, but got both.")
    return dict(pairs) if lengths == {2} else words


def _check_observed(run: Any, options: Namespace) -> Any:
    from sbival.io.readers.observed import read_observed

    if run.data is None:
        raise ValueError(
            "--observed is compared with the simulated data. Give them as --data FILE."
        )
    observed, notes = read_observed(options.observed, run.data)
    answer = sbival.check_observed(run, observed, **_picked(options, "seed", "level", "tolerance"))
    return dataclasses.replace(answer, notes=(*notes, *run.notes, *answer.notes))


def _predictive(options: Namespace) -> Any:
    from sbival.api.judge_predictions import judge_predictions
    from sbival.io.readers.predictions import read_predictions

    predictions = read_predictions(
        options.file, columns=dict(options.columns), interval_level=options.interval_level
    )
    return judge_predictions(predictions, level=options.level, seed=options.seed)


def _demo(options: Namespace) -> int:
    from sbival.cli import demo

    for form in demo.FORMS:
        print(f"=== Eight schools, {form}, with NUTS ===\n", flush=True)
        start = time.perf_counter()
        report = demo.validate_form(form, **_picked(options, "num_simulations", "seed"))
        print(f"{report}\n\nThat took {time.perf_counter() - start:.0f} s.\n", flush=True)
    report.plot().savefig(options.plot, dpi=150)
    print(f"The plot of the centred form is in {options.plot}", flush=True)
    return 0
