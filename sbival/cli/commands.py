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
from sbival.core.formatting import printable

_STATUS = {"pass": 0, "fail": 1, "inconclusive": 3}


def execute(options: Namespace) -> int:
    """Run the command, and return its exit status."""
    sbival.tune_jax(cache=True)
    if options.command in ("demo", "correct"):
        return {"demo": _demo, "correct": _correct}[options.command](options)
    judges = {"run": _run, "check": _check, "fit": _fit, "models": _models}
    judges |= {"predictive": _predictive, "recalibrate": _recalibrate}
    # What the user's own code prints must not get into the report.
    with contextlib.redirect_stdout(sys.stderr):
        result = judges[options.command](options)
    if hasattr(result, "settings"):
        settings = {"command": options.typed, **result.settings}
        result = dataclasses.replace(result, settings=settings)
    print(json.dumps(result.to_dict(), indent=1) if options.json else result, flush=True)
    if options.html:
        result.to_html(options.html)
    if options.plot:
        result.plot().savefig(options.plot, dpi=150)
    judged = getattr(result, "after", result)  # A correction is judged by the corrected draws.
    if getattr(options, "table", None):
        judged.to_table().to_csv(options.table)
    return _STATUS[judged.verdict]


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


def _read_run(options: Namespace) -> Any:
    from sbival.diagnostics.candidates.fits import declare_chains
    from sbival.io.readers.formats.numpy_files import is_saved_run

    about_files = _picked(options, "truth", "data", "axes", "weights", "log_weights", "warmup")
    about_files |= {"names": _names(options.names)} if options.names else {}
    if about_files or len(options.draws) > 1 or not is_saved_run(options.draws[0]):
        run = sbival.read_draws(options.draws, num_chains=options.num_chains, **about_files)
    elif (run := sbival.load_run(options.draws[0])).draws is not None and options.num_chains:
        if run.num_chains not in (None, options.num_chains):
            raise ValueError(f"The draws come in {run.num_chains} chains. Leave out --num-chains.")
        run = declare_chains(run, options.num_chains)
    return run


def _check(options: Namespace) -> Any:
    from sbival.cli.targets import load_object

    densities = _picked(options, "log_prior", "log_proposal", "log_likelihood")
    if options.observed and (unused := _picked(options, "only", "exclude", "table") | densities):
        flags = " or ".join(f"--{name.replace('_', '-')}" for name in unused)
        raise ValueError(f"--observed does not take {flags}. Leave that out.")
    if options.observed:
        return _check_observed(_read_run(options), options)
    densities = {name: load_object(reference) for name, reference in densities.items()}
    return sbival.check(_read_run(options), **densities, **_criteria(options))


def _read_one_fit(options: Namespace) -> tuple[Any, tuple[str, ...]]:
    from sbival.api.read_draws import checked_options
    from sbival.io.readers.one_fit import read_one_fit

    how = checked_options(options.names, options.weights, options.log_weights, options.warmup)
    return read_one_fit(options.draws, how)


def _fit(options: Namespace) -> Any:
    from sbival.cli.targets import load_model, load_object
    from sbival.core.environment import library_of, optional

    if (options.target is None) == (options.log_posterior is None):
        raise ValueError("Name either a model, as FILE.py:NAME, or a --log-posterior.")
    if options.target is None and options.data is not None:
        raise ValueError("--data holds a model's arguments, so --log-posterior takes none.")
    if options.target is None:
        density = {"log_posterior": load_object(options.log_posterior)}
    else:
        density = {"model": load_model(options.target, options.data)}
    notes: tuple[str, ...] = ()
    if library_of(density.get("model")) and [*map(_is_netcdf, options.draws)] == [True]:
        # Only the whole file tells the order of the axes, and whether Bambi moved the intercepts.
        fit = optional("xarray").load_datatree(options.draws[0])
    else:
        fit, notes = _read_one_fit(options)
    chosen = _picked(options, "num_chains", "tolerance", "level", "seed")
    answer = sbival.check_fit(fit, **density, **chosen)
    return dataclasses.replace(answer, notes=(*notes, *answer.notes))


def _is_netcdf(path: str) -> bool:
    return path.lower().endswith(".nc")


def _models(options: Namespace) -> Any:
    from sbival.io.readers.models import read_models

    given, notes = read_models(options.file, options.truth, options.data)
    chosen = _picked(options, "prior", "level", "seed")
    report = sbival.check_model_probabilities(**given, **chosen)
    return dataclasses.replace(report, notes=(*notes, *report.notes))


def _recalibrate(options: Namespace) -> Any:
    chosen = _picked(options, "tolerance", "level", "seed")
    correction = sbival.recalibrate(_read_run(options), **chosen)
    correction.save(options.save)
    return correction


def _correct(options: Namespace) -> int:
    import numpy as np

    from sbival.core.columns import named_leaves
    from sbival.core.types import Fit
    from sbival.io.readers.observed import read_observed

    correction, data = sbival.load_correction(options.correction), None
    (fit, notes), shapes = _read_one_fit(options), correction._facts.data
    if bool(shapes) != bool(options.observed):
        wanted = "Give their data set as --observed FILE" if shapes else "Leave out --observed"
        raise ValueError(f"The correction reads {'the' if shapes else 'no'} data. {wanted}.")
    if shapes:
        like = {name: np.zeros((1, *shape)) for name, shape in shapes.items()}
        data, more = read_observed(options.observed, like.get("data", like))
        notes += more
    corrected = correction(Fit(fit.draws, log_weights=fit.log_weights), data).draws
    with options.output.open("wb") as file:
        np.savez(file, allow_pickle=False, **named_leaves(corrected))
    done = "corrected" if correction.changes_draws else "unchanged"
    print(*map(printable, notes), f"The {done} draws are in {options.output}", sep="\n")
    return 0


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
