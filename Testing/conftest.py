import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of real scans; a test that asks for it is skipped without LUNGREG_DATA."""
    if not os.environ.get("LUNGREG_DATA"):
        pytest.skip("LUNGREG_DATA does not name a folder of real scans")
    return Path(os.environ["LUNGREG_DATA"])


@pytest.fixture(scope="session", autouse=True)
def own_state_folder(tmp_path_factory):
    """The paths of the tests' inputs stay out of the user's own list."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield
