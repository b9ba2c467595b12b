from multiprocessing import forkserver, resource_tracker

import pytest


@pytest.fixture(scope="session", autouse=True)
def _end_the_fork_server():
    yield
    forkserver._forkserver._stop()
    resource_tracker._resource_tracker._stop()
