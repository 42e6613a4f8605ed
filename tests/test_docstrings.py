"""help() of every public name gives the arguments, the result, the errors and a working example."""

import dataclasses
import doctest
import inspect
import re
import textwrap

import jax
import numpy as np
import pytest
from matplotlib import pyplot

import sbival
from sbival import plots, predictive
from tests.helpers import library

LIBRARIES = re.compile(r"^(?:from|import) (sbi|bayesflow|flowjax|pymc)\b", re.M)
RAISES_DIRECTLY = re.compile(r"^\s*raise\b|\binputs\.(whole_number|fraction|function)\(", re.M)


def return_type(function):
    return inspect.signature(function).return_annotation


def methods_of(classes):
    """The public methods by name. A method that two classes share is listed once."""
    names = {}
    for class_name, cls in classes.items():
        for name, member in inspect.getmembers(cls):
            is_method = inspect.isfunction(member) or inspect.ismethod(member)
            if is_method and (name == "__call__" or not name.startswith("_")):
                names.setdefault(member, f"{class_name}.{name}")
    return {name: member for member, name in names.items()}


EXPORTED = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (sbival, plots, predictive)
    for name in module.__all__
}
# Users never name these classes, but they call the methods of the objects that they get back.
RETURNED = {
    f"{name}()": return_type(function)
    for name, function in EXPORTED.items()
    if name.removeprefix("sbival.")
    in (
        "from_numpyro",
        "from_pymc",
        "check_fit",
        "check_kernel",
        "check_model_probabilities",
        "check_observed",
        "compare",
        "compare_draws",
    )
    or name.startswith("sbival.predictive.fit_")
}
CLASSES = {name: thing for name, thing in EXPORTED.items() if inspect.isclass(thing)} | RETURNED
METHODS = methods_of(CLASSES)
PUBLIC = EXPORTED | METHODS


def section(thing, title):
    """The text under a heading of a Google-style docstring, or "" if there is none."""
    found = re.search(rf"^{title}:\n((?: +.*\n|\n)*)", f"{inspect.getdoc(thing)}\n", re.M)
    return textwrap.dedent(found[1]).strip() if found else ""


def undocumented_arguments(thing):
    text = section(thing, "Args")
    if dataclasses.is_dataclass(thing) or hasattr(thing, "_fields"):
        text += "\n" + section(thing, "Attributes")
    documented = {"self", *re.findall(r"^\*{0,2}(\w+):\s+\S", text, re.M)}
    return [name for name in inspect.signature(thing).parameters if name not in documented]


def raises_directly(function):
    """Whether the function's own body has a raise statement or an input check."""
    try:
        return bool(RAISES_DIRECTLY.search(inspect.getsource(function)))
    except (OSError, TypeError):  # A generated, built-in or absent constructor has no source.
        return False


def has_example(thing):
    return ">>>" in section(thing, "Example")


def required_sections(name):
    """The headings that this docstring needs, apart from Args."""
    thing = PUBLIC[name]
    if inspect.isclass(thing):
        constructors = (getattr(thing, method, None) for method in ("__init__", "__post_init__"))
        needs = {"Raises": any(map(raises_directly, constructors)), "Example": True}
    else:
        owner = CLASSES[name.rpartition(".")[0]] if name in METHODS else None
        needs = {
            "Returns": return_type(thing) not in (None, "None"),
            "Raises": owner is None or raises_directly(thing),
            "Example": owner is None or not has_example(owner),
        }
    return [title for title, needed in needs.items() if needed]


@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstring_names_every_argument(name):
    assert inspect.getdoc(PUBLIC[name])
    assert undocumented_arguments(PUBLIC[name]) == []


@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstring_gives_the_result_the_errors_and_an_example(name):
    thing = PUBLIC[name]
    assert [title for title in required_sections(name) if not section(thing, title)] == []
    assert has_example(thing) or not section(thing, "Example")


def examples():
    for name, thing in (PUBLIC | RETURNED).items():
        text = inspect.getdoc(thing) or ""
        example = doctest.DocTestParser().get_doctest(text, {}, name, None, 0)
        if example.examples:
            code = "".join(step.source for step in example.examples)
            marks = [pytest.mark.slow] if "numpyro" in f"{name} {code}" else []
            if LIBRARIES.search(code):
                marks = [pytest.mark.slow, pytest.mark.peers]
            yield pytest.param(example, id=name, marks=marks)


@pytest.mark.parametrize("example", list(examples()))
def test_the_example_prints_what_it_shows(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in LIBRARIES.findall("".join(step.source for step in example.examples)):
        library(name)
    example.globs = {"np": np, "jax": jax, "sbival": sbival}
    differences = []
    try:
        result = doctest.DocTestRunner(verbose=False).run(example, out=differences.append)
    finally:
        pyplot.close("all")
    assert result.failed == 0, "".join(differences)


def test_an_argument_counts_only_on_its_own_line_under_args():
    def function(listed, empty, mentioned, returned, *rest):
        """Take five arguments.

        Args:
            listed: This entry goes on, and the next line is no entry of its own,
                mentioned: though it looks like one.
            *rest: Any others.
            empty:

        Returns:
            returned: Not under Args.
        """

    assert undocumented_arguments(function) == ["empty", "mentioned", "returned"]
