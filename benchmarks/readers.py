"""Reading a folder of 1,000 fits, beside each format's own library."""

import json
import logging
import pathlib
import re
import tempfile

import numpy as np

import sbival
from benchmarks.measuring import header, installed, judged, median_seconds, row

FITS, CHAINS, DRAWS, SIZE = 1000, 2, 500, 10
STAN_SAMPLE = pathlib.Path(__file__).parents[1] / "tests/io/samples/cmdstan/shapes/sample"
NAMES = [f"p{k}" for k in range(SIZE)]


def write_stan(folder, random):
    """In the layout of a real run's CSV and config file. Returns each fit's files."""
    text = (
        (STAN_SAMPLE / "fit_1.csv").read_text().replace("num_samples = 8", f"num_samples = {DRAWS}")
    )
    head, columns, adaptation, tail = re.fullmatch(
        r"(.*?\n)(lp__.*?energy__),.*?\n(#.*?\n)-.*?\n(#.*)", text, re.S
    ).groups()
    config = json.loads((STAN_SAMPLE / "fit_1_config.json").read_text())
    config["method"]["sample"]["num_samples"] = DRAWS
    fits = [[] for _ in range(FITS)]
    for fit, chain in np.ndindex(FITS, CHAINS):
        path = folder / f"sim{fit}_{chain + 1}.csv"
        with path.open("w") as file:
            file.write(head.replace("# id = 1", f"# id = {chain + 1}"))
            file.write(f"{columns},{','.join(NAMES)}\n{adaptation}")
            values = random.normal(size=(DRAWS, 7 + SIZE))
            values[:, 3:6] = 2, 3, 0
            np.savetxt(file, values, "%.8g", ",")
            file.write(tail)
        config["id"], config["output"]["file"] = chain + 1, path.name
        (beside := path.with_name(f"{path.stem}_config.json")).write_text(json.dumps(config))
        fits[fit] += [path, beside]
    return fits


def with_cmdstanpy(folder, random):
    import cmdstanpy

    fits = write_stan(folder, random)
    return lambda: [cmdstanpy.from_output_files(own).draws()[..., 7].T.mean() for own in fits]


def with_getdist(folder, random):
    import getdist

    getdist.chains.print_load_details = False
    for fit in range(FITS):
        (folder / f"sim{fit}.paramnames").write_text("\n".join(NAMES))
        for chain in range(CHAINS):
            values = random.normal(size=(DRAWS, 2 + SIZE))
            values[:, 0] = random.geometric(0.3, DRAWS)
            np.savetxt(folder / f"sim{fit}_{chain + 1}.txt", values, "%.8e")
    options = {"no_cache": True, "settings": {"ignore_rows": 0.3}}
    return lambda: [
        getdist.loadMCSamples(f"{folder}/sim{fit}", **options).mean("p0") for fit in range(FITS)
    ]


def main():
    logging.disable(logging.WARNING)
    header("Format", "sbival, s", "Its own library, s", "Ratio (target 1)")
    for name, peer in (("cmdstanpy", with_cmdstanpy), ("getdist", with_getdist)):
        if not installed(name):
            continue
        with tempfile.TemporaryDirectory() as made:
            theirs = peer(folder := pathlib.Path(made), np.random.default_rng(0))
            np.savez(truth := folder / "truth.npz", **dict.fromkeys(NAMES, np.zeros(FITS)))

            def ours(folder=folder, truth=truth):
                return sbival.read_draws(folder, truth).draws["p0"].mean(1)

            np.testing.assert_allclose(ours(), theirs(), atol=0.02)
            time = median_seconds({"ours": ours, "theirs": theirs}, 3)
        row(
            name,
            f"{time['ours']:.1f}",
            f"{time['theirs']:.1f}",
            judged(time["theirs"] / time["ours"], least=1),
        )


if __name__ == "__main__":
    main()
