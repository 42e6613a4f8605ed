"""Measure sbival beside every peer that is installed. By default, all benchmarks of speed."""

import argparse
import importlib.metadata
import os
import platform
import subprocess
import sys

import jax
import joblib

SPEED = (
    *("ordinary", "fits", "demo", "pymc_fits", "widths", "kernels", "dimensions"),
    *("verdict", "predictive", "neural", "readers"),
)
LONG = (
    *("million", "gallery", "power", "blind_spots", "density", "own_fit"),
    *("remedies", "false_alarms", "observed", "weights", "premises", "bounds", "recalibration"),
    *("rounds", "model_choice", "nearby"),
)
LIBRARIES = (
    "jax",
    "numpyro",
    "numpy",
    "pymc",
    "nutpie",
    "simuk",
    "sbi",
    "tarp",
    "scikit-learn",
    "scoringrules",
)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=", ".join([*SPEED, *LONG, "all", "gpu"])
    )
    parser.add_argument("--diagnosis", action="store_true", help="of power, only the diagnoses")
    options = parser.parse_args()
    names = options.names or SPEED
    if options.diagnosis and not {"power", "all"} & set(names):
        parser.error("--diagnosis goes with the benchmark called power")
    if unknown := set(names) - {*SPEED, *LONG, "all", "gpu"}:
        parser.error(f"there is no benchmark called {', '.join(sorted(unknown))}")
    # Several of our processes share a GPU, and each would reserve most of its memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    versions = {each.name.lower(): each.version for each in importlib.metadata.distributions()}
    devices = f"{jax.local_device_count()} x {jax.local_devices()[0].device_kind}"
    print(f"{platform.machine()}, {joblib.cpu_count()} cores; devices: {devices}")
    present = (f"{name} {versions[name]}" for name in LIBRARIES if name in versions)
    print(f"Python {platform.python_version()}, {', '.join(present)}")
    broken = []
    for name in SPEED + LONG if "all" in names else names:
        print(f"\n## {name}\n", flush=True)
        flags = ["--diagnosis"] if options.diagnosis and name == "power" else []
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *flags]).returncode:
            broken.append(name)
    if broken:
        sys.exit(f"These broke, or disagreed with a peer: {', '.join(broken)}")


if __name__ == "__main__":
    main()
