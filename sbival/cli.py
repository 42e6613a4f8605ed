"""The command line: parse, call, print."""

import argparse
import pathlib
import time
from collections.abc import Sequence

import sbival

_INTERRUPTED = 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sbival", description="Is my Bayesian inference right?")
    parser.add_argument("--version", action="version", version=f"sbival {sbival.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    about = "validate NUTS on eight schools, in a form that works and in one that does not"
    demo = commands.add_parser("demo", help=about, description=about)
    demo.add_argument(
        "--num-simulations", type=int, default=1000, metavar="N", help="of each form (default 1000)"
    )
    demo.add_argument("--seed", type=int, default=0, help="default 0")
    demo.add_argument(
        "--plot",
        type=pathlib.Path,
        default="sbival-demo.png",
        metavar="FILE",
        help="where to save the centred form's plot: .png, .pdf or .svg (default sbival-demo.png)",
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.num_simulations < 1 or not 0 <= options.seed < 2**64:
        parser.error("--num-simulations must be at least 1, and --seed from 0 to 2**64 - 1")
    if options.plot.suffix not in (".png", ".pdf", ".svg") or not options.plot.parent.is_dir():
        parser.error(f"--plot is {options.plot}; name a .png, .pdf or .svg in a folder that exists")
    try:
        _demo(options.num_simulations, options.seed, options.plot)
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


def _demo(num_simulations: int, seed: int, plot: pathlib.Path) -> None:
    sbival.tune_jax()
    from sbival import demo  # Loads NumPyro, which --help should not wait for.

    for form in demo.FORMS:
        print(f"=== Eight schools, {form}, with NUTS ===\n", flush=True)
        start = time.perf_counter()
        report = demo.validate_form(form, num_simulations=num_simulations, seed=seed)
        print(f"{report}\n\nThat took {time.perf_counter() - start:.0f} s.\n", flush=True)
    report.plot().savefig(plot, dpi=150)
    print(f"The plot of the centred form is in {plot}")
