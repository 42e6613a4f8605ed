"""The reader of ArviZ's netCDF files, whose axes have names."""

import contextlib
import math
import pathlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from sbival.core.environment import optional
from sbival.core.formatting import listed
from sbival.io.files import BadFile, reading, require_memory
from sbival.io.readers.contract import SIMULATION_NAMES, Axis, Contents, File, divergence_counts
from sbival.io.readers.names import is_numbering, is_weight_like

SUFFIXES = PART_SUFFIXES = (".nc", ".nc4", ".netcdf")
_DRAW_AXES = ("chain", "draw")


def _size_read_on_opening(path: pathlib.Path) -> int:
    """Count the bytes of all coordinates and strings, which xarray loads as it opens a file."""
    h5py, sizes = optional("h5py"), []

    def measure(_: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and (node.is_scale or node.dtype.hasobject):
            sizes.append(math.prod(node.shape or ()) * node.dtype.itemsize)

    with h5py.File(path, "r") as file:
        file.visititems(measure)
    return sum(sizes)


@contextlib.contextmanager
def _opened(path: pathlib.Path, group: str) -> Iterator[tuple[Any, Any]]:
    """Yield the file's tree and one of its groups, with their arrays not yet read."""
    xarray, _, _ = map(optional, ("xarray", "h5netcdf", "h5py"))
    with reading(path, "netCDF-4"):
        require_memory(path, _size_read_on_opening(path))
    with reading(path, "netCDF-4"), xarray.open_datatree(path, engine="h5netcdf") as tree:
        filled = [node.path.strip("/") for node in tree.subtree if node.data_vars]
        if group not in filled:
            raise BadFile(
                path,
                f"it has no variables in {group or 'its root'}. Name one of its groups, as "
                f"{path.name}:GROUP: {listed(filled)}.",
            )
        dataset = tree["/" + group].to_dataset()
        require_memory(path, dataset.nbytes)
        yield tree, dataset


def _simulation_axis(dataset: Any) -> tuple[str | None, list | None]:
    """Return the name and the labels of the simulations' dimension. Each may be None."""
    axis = next((axis for axis in dataset.dims if axis.lower() in SIMULATION_NAMES), None)
    return axis, dataset[axis].to_numpy().tolist() if axis in dataset.coords else None


def _with_leading(path: pathlib.Path, dataset: Any, axes: list[str]) -> dict[str, np.ndarray]:
    """Read every variable, with the dimensions `axes` moved to the front."""
    for name, variable in dataset.items():
        if not set(axes) <= set(variable.dims):
            raise BadFile(
                path,
                f"{name!r} has the dimensions {variable.dims}, but needs {listed(axes)} among "
                "them. Rename them.",
            )
    return {name: variable.transpose(*axes, ...).to_numpy() for name, variable in dataset.items()}


def _with_axes(dataset: Any, leading: list[Any]) -> tuple[Any, dict[str, tuple[Axis, ...]]]:
    """The dataset with numbered elements sorted, and each variable's axes besides `leading`."""
    labelled = [name for name in dataset.dims if name in dataset.coords and name not in leading]
    for name in labelled:
        labels = dataset[name].to_numpy()
        if labels.dtype.kind in "iu" and (np.diff(labels) < 0).any() and is_numbering(labels):
            dataset = dataset.sortby(name)
    coords = {name: tuple(map(str, dataset[name].to_numpy().tolist())) for name in labelled}
    return dataset, {
        name: tuple(Axis(dim, coords.get(dim)) for dim in variable.dims if dim not in leading)
        for name, variable in dataset.items()
    }


def read_draws(file: File) -> Contents:
    """Read the posterior group. Without a dimension for the simulations, it is one fit."""
    path = file.path
    with _opened(path, file.part or "posterior") as (tree, dataset):
        axis, labels = _simulation_axis(dataset)

        def by_fit(variables: Any) -> dict[str, np.ndarray]:
            variables = variables if axis else variables.expand_dims("simulation")
            arrays = _with_leading(path, variables, [axis or "simulation", *_DRAW_AXES])
            return {name: x.reshape(len(x), -1, *x.shape[3:]) for name, x in arrays.items()}

        skipped = [name for name in dataset.data_vars if not file.is_wanted(name)]
        if len(skipped) == len(dataset.data_vars):
            skipped = []  # They are read after all, so that the error from matching can list them.
        dataset, axes = _with_axes(dataset.drop_vars(skipped), [axis, *_DRAW_AXES])
        arrays, statistics = by_fit(dataset), {}
        if "sample_stats" in tree:
            stats = tree["sample_stats"].to_dataset()
            stats = stats[[n for n in stats.data_vars if n == "diverging" or is_weight_like(n)]]
            require_memory(path, dataset.nbytes + stats.nbytes)
            statistics = by_fit(stats)
        info = divergence_counts(statistics.pop("diverging")) if "diverging" in statistics else {}
        arrays, chains = statistics | arrays, dataset.sizes["chain"]
        return Contents(path, arrays, labels, chains, info, axes=axes, skipped=tuple(skipped))


def read_rows(file: File) -> Contents:
    """Read truths or data, along the simulations or, as in a prior, along one chain's draws."""
    path = file.path
    with _opened(path, file.part or "") as (_, dataset):
        axis, labels = _simulation_axis(dataset)
        if is_prior := axis is None and dataset.sizes.get("chain") == 1:
            dataset, axis = dataset.squeeze("chain"), "draw"
        dataset, axes = _with_axes(dataset, [axis])
        arrays = _with_leading(path, dataset, [axis or "simulation"])
        # Older ArviZ puts the transformed and the observed variables in the prior too.
        may_have_extras = is_prior or file.part == "prior"
        return Contents(path, arrays, labels, axes=axes, may_have_extras=may_have_extras)
