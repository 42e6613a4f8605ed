"""The commands and their flags. Nothing here loads JAX."""

import argparse
import pathlib
import shlex
import sys
from collections.abc import Callable, Sequence
from typing import Any

import sbival

_STATUS = "Exit status: 0 pass, 1 fail, 2 bad input, 3 inconclusive."
_NAMED = "FILE.py:NAME"
SAMPLER_FLAGS = ("num_warmup", "num_samples", "thinning", "num_chains", "target_accept_prob")


def _checked(convert: Callable[[str], Any], holds: Callable[[Any], Any], wanted: str) -> Callable:
    def parse_one(text: str) -> Any:
        try:
            if holds(value := convert(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")

    return parse_one


def _output(*suffixes: str) -> Callable:
    """Make a parser of an output path, so that a bad one is refused before the long work."""

    def holds(path: pathlib.Path) -> bool:
        return path.parent.is_dir() and not path.is_dir() and path.suffix.lower() in suffixes

    return _checked(pathlib.Path, holds, f"a {' or '.join(suffixes)} file in a folder that exists")


_count = _checked(int, lambda n: n > 0, "a whole number above 0")
_seed = _checked(int, lambda n: 0 <= n < 2**64, "a whole number from 0 to 2**64 - 1")
_fraction = _checked(float, lambda x: 0 < x < 1, "a number between 0 and 1")
_seconds = _checked(float, lambda x: x > 0, "a number of seconds above 0")
_pair = _checked(lambda text: text.split("=", 1), lambda p: len(p) == 2 and all(p), "NAME=COLUMN")
_image = _output(".png", ".pdf", ".svg")


def _command(commands: Any, name: str, about: str, *, judges: bool = True) -> Callable[..., Any]:
    parser = commands.add_parser(
        name, help=about, description=about, epilog=_STATUS if judges else None, allow_abbrev=False
    )
    add = parser.add_argument_group("common options").add_argument
    if name != "correct":
        add("--seed", type=_seed, default=0, help="default 0")
    if judges:
        add("--level", type=_fraction, default=0.01, help="false-alarm rate (default 0.01)")
        add("--json", action="store_true", help="print the report as JSON, and nothing else")
        add("--html", type=_output(".html", ".htm"), metavar="FILE", help="write a page with plots")
        add("--plot", type=_image, metavar="FILE", help="write the figure, as png, pdf or svg")
    add("--traceback", action="store_true", help="show where an error came from")
    return parser.add_argument


def _add_errors(add: Callable[..., Any]) -> None:
    add("--tolerance", type=_fraction, help="bias (in sd) and relative error of spread to accept")
    add("--table", type=_output(".csv"), metavar="FILE", help="write each parameter's errors")


def _add_criteria(add: Callable[..., Any]) -> None:
    _add_errors(add)
    add(
        "--max-failed",
        type=_checked(float, lambda x: 0 <= x <= 1, "a share from 0 to 1"),
        default=0.01,
        metavar="SHARE",
        help="of the fits, beyond which a pass is inconclusive (default 0.01)",
    )
    names: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "NAME"}
    add("--only", **names, help="judge only these parameters, such as mu 'theta[0]' 'beta*'")
    add("--exclude", **names, help="do not judge these parameters")


def _add_size(add: Callable[..., Any]) -> None:
    add("-n", "--num-simulations", type=_count, metavar="N", help="default 1000")


def _add_run(commands: Any) -> None:
    add = _command(commands, "run", "validate a model, or a simulator with its sampler")
    add(
        "target",
        metavar=_NAMED,
        help="a model of NumPyro, PyMC or Bambi, or an sbival.Simulator",
    )
    add("--data", type=pathlib.Path, metavar="FILE", help="the model's arguments, as JSON or npz")
    add(
        "--sampler",
        metavar="NAME",
        help="nuts (the default for a model); hmc, barker or svi for NumPyro; pymc for PyMC's own; "
        "a name in the same file (the default for a Simulator is `sampler`); or FILE.py:NAME",
    )
    _add_size(add)
    add("--checkpoint", type=pathlib.Path, metavar="FOLDER", help="keep fits there, and resume")
    add("--trust-checkpoint", action="store_true", help="resume after an edit that changes no fit")
    add("--time-limit", type=_seconds, metavar="SECONDS", help="judge what is done by then")
    add("--fit-timeout", type=_seconds, metavar="SECONDS", help="fail a fit that takes longer")
    add("--stop-early", action="store_true", help="stop as soon as failure is certain")
    _add_criteria(add)
    add("--num-warmup", type=int, metavar="STEPS", help="of MCMC (default 500)")
    add("--num-samples", type=_count, metavar="STEPS", help="by default a pilot chooses")
    add("--thinning", type=_count, metavar="STEPS", help="by default a pilot chooses")
    add("--num-chains", type=_count, metavar="CHAINS", help="default 1")
    add("--target-accept-prob", type=_fraction, metavar="P", help="of nuts or hmc (default 0.8)")


def _add_reading(add: Callable[..., Any]) -> None:
    add("--weights", metavar="COLUMN", help="of the draws' weights, if not `weight` or the like")
    add("--log-weights", metavar="COLUMN", help="of their logs, if not `log_weight` or the like")
    add("--no-weights", action="store_const", const=False, dest="weights", help="no column is one")
    add(
        "--warmup",
        type=_checked(float, lambda x: 0 <= x < 1, "a share from 0 to under 1"),
        metavar="SHARE",
        help="of each chain, to drop (default 0.5 for emcee, and 0.3 for GetDist and cobaya)",
    )


def _add_one_fit(add: Callable[..., Any]) -> None:
    about = "one fit, in any format that `check` reads; several files are its chains"
    add("--draws", nargs="+", required=True, metavar="FILE", help=about)
    add("--names", nargs="+", metavar="NAME", help="a name for each column of a file that has none")
    _add_reading(add)


def _add_run_files(add: Callable[..., Any]) -> None:
    add(
        "--draws",
        nargs="+",
        required=True,
        metavar="FILE",
        help="npy, npz, a table, ArviZ netCDF, or the files of CmdStan, GetDist, cobaya, "
        "PolyChord, MultiNest, UltraNest, anesthetic, bilby or emcee: one file with all fits, or a "
        "folder or several files; or a saved run",
    )
    add("--truth", metavar="FILE", help="each simulation's parameters, unless the draws hold them")
    add("--data", metavar="FILE", help="each simulation's data, which make the check sharper")
    add("--axes", metavar="ORDER", help="of npy or npz draws: NSD (default), or SND as in sbi")
    add(
        "--names",
        nargs="+",
        action="extend",
        metavar="DRAWS=TRUTH",
        help="where the two files' names differ; or a name for each column of a file that has none",
    )
    _add_reading(add)
    add("--num-chains", type=_count, metavar="CHAINS", help="declare MCMC draws, to be thinned")


def _add_check(commands: Any) -> None:
    add = _command(commands, "check", "judge posterior draws that were made elsewhere")
    _add_run_files(add)
    add("--log-proposal", metavar=_NAMED, help="the density that the truths came from, if no prior")
    add("--log-prior", metavar=_NAMED, help="f(params), or an object with log_prob")
    add("--log-likelihood", metavar=_NAMED, help="f(params, data), which makes the check sharper")
    add(
        "--observed",
        metavar="FILE",
        help="real data, one set or several: judge if the posterior can be trusted for them",
    )
    _add_criteria(add)


def _add_fit(commands: Any) -> None:
    add = _command(commands, "fit", "judge one fit to real data, against the model's density")
    add("target", nargs="?", metavar=_NAMED, help="a model of NumPyro, PyMC or Bambi")
    add("--data", type=pathlib.Path, metavar="FILE", help="the model's arguments, as JSON or npz")
    add("--log-posterior", metavar=_NAMED, help="in place of a model, f(params) up to a constant")
    _add_one_fit(add)
    add("--num-chains", type=_count, metavar="CHAINS", help="if the file does not say")
    _add_errors(add)


def _add_models(commands: Any) -> None:
    add = _command(commands, "models", "judge posterior probabilities of models, or evidences")
    add(
        "file",
        type=pathlib.Path,
        metavar="FILE",
        help="CSV or Parquet with a row for each simulation: the true model, and p_NAME or "
        "log_evidence_NAME for each model's name or number",
    )
    add("--truth", default="model", metavar="COLUMN", help="of the true models (default model)")
    add("--data", metavar="FILE", help="each simulation's data, which make the check sharper")
    add("--prior", nargs="+", type=float, metavar="P", help="of each model (default equal)")


def _add_recalibrate(commands: Any) -> None:
    about = "fit a correction to draws that were made elsewhere, and judge the corrected draws"
    add = _command(commands, "recalibrate", about)
    _add_run_files(add)
    add("--save", type=_output(".npz"), required=True, metavar="FILE", help="the correction")
    _add_errors(add)


def _add_correct(commands: Any) -> None:
    add = _command(commands, "correct", "apply a saved correction to one fit", judges=False)
    add("correction", type=pathlib.Path, metavar="FILE", help="from `sbival recalibrate --save`")
    _add_one_fit(add)
    add("--observed", metavar="FILE", help="the data set that the draws are for")
    add("--output", type=_output(".npz"), required=True, metavar="FILE", help="the corrected draws")


def _add_predictive(commands: Any) -> None:
    add = _command(commands, "predictive", "test whether a table of predictions is calibrated")
    add(
        "file",
        type=pathlib.Path,
        metavar="FILE",
        help="CSV or Parquet with the column y, and one of: sample_0, sample_1...; q0.05, q0.5...; "
        "mean and sd; lower and upper; p, or p_0, p_1...; logit, or logit_0, logit_1...",
    )
    add(
        "--columns",
        nargs="+",
        type=_pair,
        default=[],
        metavar="NAME=COLUMN",
        help="where the table has other names, such as y=price mean=estimate",
    )
    add("--interval-level", type=_fraction, metavar="P", help="what lower and upper promise")


def _add_demo(commands: Any) -> None:
    about = "validate NUTS on eight schools, in a form that works and in one that does not"
    add = _command(commands, "demo", about, judges=False)
    _add_size(add)
    add(
        "--plot", type=_image, default="sbival-demo.png", metavar="FILE", help="default %(default)s"
    )


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """Parse the arguments, and keep the command as it was typed in `typed`. Bad flags exit 2."""
    parser = argparse.ArgumentParser(
        prog="sbival", description="Is my Bayesian inference right?", epilog=_STATUS
    )
    parser.add_argument("--version", action="version", version=f"sbival {sbival.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    judges = (_add_run, _add_check, _add_fit, _add_models, _add_predictive)
    for add in (*judges, _add_recalibrate, _add_correct, _add_demo):
        add(commands)
    words = sys.argv[1:] if arguments is None else arguments
    return parser.parse_args(words, argparse.Namespace(typed=shlex.join(["sbival", *words])))
