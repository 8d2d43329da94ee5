import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import corejax

os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "float32"  # so that tests can compare closely on any CPU

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real data in ../shared")
    return folder


@pytest.fixture(scope="session")
def hole(tmp_path_factory):
    return corejax.generate_hole(tmp_path_factory.mktemp("hole"), length_m=1.2, px_per_mm=1.6, labels_per_class=40)


@pytest.fixture(scope="session")
def finished(hole, tmp_path_factory):
    """A whole run that tests may only read."""
    from tests.samples import TINY

    folder = tmp_path_factory.mktemp("finished") / "run"
    corejax.run(hole.sections, hole.labels, folder, **TINY)
    return folder


@pytest.fixture
def run(finished, tmp_path):
    """A copy of it, somewhere else."""
    return shutil.copytree(finished, tmp_path / "moved run")


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
