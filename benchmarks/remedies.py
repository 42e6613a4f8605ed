"""Planted causes of failure, against the remedies that their reports give."""

import argparse
import collections
import contextlib
import importlib
import io
import warnings

import sbival
from benchmarks.measuring import header, installed, row

SETS = {"tuning": "causes", "more-tuning": "more_causes", "held-out": "held_out_causes"}
MOST_FALSE = 0.05


def remedies_given(make, repeats):
    """The causes that the remedies name, for each report that has a diagnosis."""
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        reports = [make(seed) for seed in range(repeats)]
    return [
        {finding.cause for finding in report.diagnosis if finding.cause}
        for report in reports
        if report.diagnosis
    ]


def print_set(name, repeats, only, with_sbi):
    header(f"Planted cause, {name} set", "Cured by", "Failures", "True", "False", "Remedies given")
    failures = curable = true = false = 0
    for planted, (cures, make) in importlib.import_module(
        f"benchmarks.{SETS[name]}"
    ).CAUSES.items():
        if only not in planted or (planted.startswith("sbi") and not with_sbi):
            continue
        given = remedies_given(make, repeats)
        right = sum(not causes.isdisjoint(cures) for causes in given)
        wrong = sum(not causes.issubset(cures) for causes in given)
        counts = collections.Counter(cause for causes in given for cause in sorted(causes))
        seen = ", ".join(f"{cause} ({count})" for cause, count in counts.most_common())
        row(planted, ", ".join(cures), len(given), right if cures else "", wrong, seen)
        failures, curable = failures + len(given), curable + len(given) * bool(cures)
        true, false = true + right, false + wrong
    missed = ", missed" if false > MOST_FALSE * failures else ""
    print(
        f"\nA false remedy is in {false} of {failures} failures; the target is at most "
        f"{MOST_FALSE:.0%}{missed}. A true one is in {true} of the {curable} that have one.\n"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--sets", nargs="+", default=["tuning", "held-out"], choices=list(SETS))
    parser.add_argument("--only", default="", help="run the causes whose names hold this")
    options, with_sbi = parser.parse_args(), installed("sbi")
    sbival.tune_jax()
    for name in options.sets:
        print_set(name, options.repeats, options.only, with_sbi)


if __name__ == "__main__":
    main()
