import pytest
from idx_files import write_idx


@pytest.fixture(scope="session")
def bars(tmp_path_factory):
    return write_idx(tmp_path_factory.mktemp("data") / "bars")


@pytest.fixture
def brief_timing(monkeypatch):
    monkeypatch.setattr("fuzzykernels.studies.estimate._SECONDS", 1e-9)
    monkeypatch.setattr("fuzzykernels.studies.estimate._STEPS", 1)
    monkeypatch.setattr("fuzzykernels.studies.estimate._IMAGES", 12)


@pytest.fixture
def no_pictures(monkeypatch):
    for name in ("write_curves", "write_draws"):
        monkeypatch.setattr(f"fuzzykernels.studies.tables.figures.{name}", lambda runs, path: None)
