"""The Python program that was written for the first release still works."""

import importlib
import sys

import pytest
from package_support import ROOT

sys.path.append(str(ROOT / "fixtures/first-release"))

pytest.register_assert_rewrite("program")
program = importlib.import_module("program")


@pytest.mark.parametrize("name", [name for name in vars(program) if name.startswith("use_")])
def test_it_can(name, tmp_path):
    getattr(program, name)(tmp_path)
