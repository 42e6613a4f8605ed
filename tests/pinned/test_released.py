"""Whatever a release offered keeps working. `released.json` may grow, and never shrink."""

import json
import pathlib

from tests.pinned import surface

RELEASED = json.loads(pathlib.Path(__file__).with_name("released.json").read_text())


def test_every_released_call_still_works():
    present = surface.signatures()
    for name, old in RELEASED["signatures"].items():
        new = present[name]
        for argument, (kind, place, default) in old.items():
            assert new[argument][:2] == [kind, place], (name, argument)
            # An argument that had to be given may gain a default.
            assert default in ("required", new[argument][2]), (name, argument)
        for added in new.keys() - old.keys():
            kind, _, default = new[added]
            is_option = kind == "keyword_only" and default != "required"
            assert is_option or kind == "var_keyword", (name, added)


def test_every_released_field_json_key_and_flag_is_still_there():
    present = surface.names()
    lost = {name: set(old) - set(present[name]) for name, old in RELEASED["names"].items()}
    assert {name: own for name, own in lost.items() if own} == {}
