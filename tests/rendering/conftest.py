import pytest

from tests.builders import tau_corpus


@pytest.fixture
def source(tmp_path):
    return tau_corpus(tmp_path / "source")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="session")
def long_source(tmp_path_factory):
    """Enough audio that a run can be caught midway."""
    return tau_corpus(tmp_path_factory.mktemp("long"), locations=10, segments=8, seconds=2)
