import sys
import textwrap

import pytest

import devsim
from tests.baselines.tones import write_tones


@pytest.fixture(scope="session")
def tones(tmp_path_factory):
    return write_tones(tmp_path_factory.mktemp("baselines") / "tones")


@pytest.fixture(scope="session")
def cnn_run(tones, tmp_path_factory):
    return devsim.train(tones, out=tmp_path_factory.mktemp("cnn"), epochs=56)


@pytest.fixture(scope="session")
def linear_run(tones, tmp_path_factory):
    return devsim.train(tones, model="linear", out=tmp_path_factory.mktemp("linear"))


@pytest.fixture
def hooks(tmp_path, monkeypatch):
    """Write a user's module, ``my_hooks``, into the working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(code):
        head = "import numpy as np, torch\nfrom devsim.baselines.hooks import *\n"
        (tmp_path / "my_hooks.py").write_text(head + textwrap.dedent(code))
        sys.modules.pop("my_hooks", None)

    yield write
    sys.modules.pop("my_hooks", None)
