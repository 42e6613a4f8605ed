"""`sbival demo` as a whole cold process, beside that of an earlier commit."""

import argparse
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile

from benchmarks.measuring import header, judged, median_seconds, row

CHECKOUT = pathlib.Path(__file__).parents[1]


def cold_demo(folder):
    """A call that runs the demo of the package in this folder, with an empty compilation cache."""
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)  # As pip does.

    def run():
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
            command = [sys.executable, "-m", "sbival", "demo"]
            text = subprocess.check_output(command, cwd=folder, env=environment, text=True)
        assert text.index("PASS") < text.index("FAIL"), "the verdicts differ"

    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default="3247c7e")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as then, tempfile.TemporaryDirectory() as now:
        archive = pathlib.Path(then, "archive.zip")
        subprocess.run(["git", "archive", "-o", archive, options.commit], cwd=CHECKOUT, check=True)
        shutil.unpack_archive(archive, then)
        shutil.copytree(CHECKOUT / "sbival", pathlib.Path(now, "sbival"))
        time = median_seconds({"then": cold_demo(then), "now": cold_demo(now)}, options.repeats)
    header("`sbival demo`, cold", "Seconds", "Times as fast (target 1.5)")
    row(options.commit, f"{time['then']:.1f}", "")
    row("This checkout", f"{time['now']:.1f}", judged(time["then"] / time["now"], least=1.5))


if __name__ == "__main__":
    main()
