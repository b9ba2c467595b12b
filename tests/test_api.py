"""The names that docs/api.md makes public."""

import importlib
import re
from pathlib import Path

import convoy

ROWS = re.findall(r"^\| (`.*?`) \| `(\S+)` \|", (Path(__file__).parents[1] / "docs/api.md").read_text(), re.MULTILINE)
PUBLIC = {name: module for names, module in ROWS for name in re.findall(r"\w+", names)}


def test_each_imports_and_has_a_docstring_of_its_own():
    assert set(convoy.__all__) < PUBLIC.keys()
    for name, module in PUBLIC.items():
        docstring = getattr(importlib.import_module(module), name).__doc__
        assert docstring, name
        assert not docstring.startswith(f"{name}("), name  # which Python makes up for a dataclass or a tuple
