import faulthandler
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from stage import PATIENCE, Stage, certify


@pytest.fixture
def stage():
    """A rendezvous of the test's own. Its processes end with it."""
    faulthandler.dump_traceback_later(5 * PATIENCE, exit=True)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as endings:
        yield Stage(Path(folder), endings)
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def gateway(stage):
    return stage.gateway()


@pytest.fixture
def broker(stage):
    return stage.ready("broker")


@pytest.fixture
def authority(stage):
    return certify(stage, "authority")


@pytest.fixture
def tls_flags(stage, authority):
    cert, key = certify(stage, "gateway", authority)
    return ["--ca", authority[0], "--cert", cert, "--key", key]
