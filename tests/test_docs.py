import pathlib
import re
import shlex
import sys

import pytest

import sbival
from sbival import cli, plots, predictive
from tests.helpers import library

ROOT = pathlib.Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"```(python|console|\w+ title=\S+)\n(.*?)```", re.S)
PEERS = ("sbi", "simuk", "bayesflow", "flowjax", "pymc")
BLOCKS = {page.name: BLOCK.findall(page.read_text("utf-8")) for page in PAGES}


def imports(code, *packages):
    return re.search(rf"(?m)^(from|import) ({'|'.join(packages)})\b", code)


# A tutorial's blocks build on each other, so one that needs a peer counts as a single recipe.
BLOCKS["network.md"] = [("python", "\n".join(code for _, code in BLOCKS["network.md"]))]
EXAMPLES = {
    name: [(kind, code) for kind, code in blocks if not imports(code, *PEERS)]
    for name, blocks in BLOCKS.items()
}


def run_commands(transcript, capsys):
    """Each line under a command must begin a line of its output."""
    for entry in re.split(r"(?m)^\$ ", transcript)[1:]:
        command, *shown = entry.splitlines()
        program, *words = shlex.split(command)
        assert (program, bool(shown)) == ("sbival", True)
        capsys.readouterr()
        cli.main(words)
        printed = "".join(capsys.readouterr())
        assert all(f"\n{line.removesuffix('...')}" in f"\n{printed}" for line in shown), printed


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(name, marks=[pytest.mark.optimised] * (name == "README.md"))
        for name, blocks in EXAMPLES.items()
        if blocks
    ],
)
def test_the_examples_run_and_their_assertions_hold(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert any(kind == "console" or "assert" in code for kind, code in EXAMPLES[page])
    names = {"__name__": "example"}
    for kind, code in EXAMPLES[page]:
        if kind == "console":
            run_commands(code, capsys)
        elif kind == "python":
            exec(compile(code, page, "exec"), names)
        else:
            pathlib.Path(kind.split("=")[1]).write_text(code, "utf-8")
    for name in [name for name in names if name.startswith("test_")]:
        names[name]()


@pytest.mark.slow
@pytest.mark.peers
@pytest.mark.parametrize("peer", PEERS)
def test_the_recipes_run_against_the_real_peers(peer, tmp_path, monkeypatch):
    recipes = [code for blocks in BLOCKS.values() for _, code in blocks if imports(code, peer)]
    assert recipes
    library(peer)
    monkeypatch.chdir(tmp_path)
    for code in recipes:
        assert "assert" in code
        exec(compile(code, peer, "exec"), {"__name__": "example"})


def test_the_api_page_names_everything_public():
    named = set(re.findall(r"`(\w+)", (ROOT / "docs" / "reference" / "api.md").read_text("utf-8")))
    assert {*sbival.__all__, *plots.__all__, *predictive.__all__} <= named


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists()
