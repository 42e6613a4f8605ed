"""The runner asks a source, a fitter or a sampler what it can do, and never what its class is."""

import ast
import pathlib

import sbival

PACKAGE = pathlib.Path(sbival.__file__).parent
BASES = {"Source", "Fitter", "Described"}
ALLOWED = {("describe", "Described"), ("source_of", "StoredSimulations")}
"""The functions that choose, and the class that each may test."""


def names_in(node):
    return {getattr(part, "id", None) or getattr(part, "attr", None) for part in ast.walk(node)}


def class_tests(tree):
    """The names in each isinstance, issubclass, comparison with type(...) and class pattern."""
    for top in tree.body:
        for node in ast.walk(top):
            is_call = isinstance(node, ast.Call) and names_in(node.func) & {
                "isinstance",
                "issubclass",
            }
            is_comparison = isinstance(node, ast.Compare) and names_in(node) & {"type", "__class__"}
            if is_call or is_comparison or isinstance(node, ast.MatchClass):
                yield from ((getattr(top, "name", ""), name) for name in names_in(node))


def test_no_source_fitter_or_sampler_is_told_apart_by_its_class():
    trees = [ast.parse(file.read_text()) for file in PACKAGE.rglob("*.py")]
    classes = [node for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)]
    guarded = BASES | {"StoredSimulations"}
    while (
        more := {c.name for c in classes if any(names_in(b) & guarded for b in c.bases)} - guarded
    ):
        guarded |= more
    assert {"NetworkFitter", "StoredSource", "MarkovChain", "Network"} <= guarded
    assert {test for tree in trees for test in class_tests(tree) if test[1] in guarded} == ALLOWED
