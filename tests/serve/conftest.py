import contextlib
import itertools

import pytest

from tests.support.production import Provider, serving


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def serve(tmp_path):
    """Takes what `serving` takes, less the folder."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:
        yield lambda *provider, **settings: stack.enter_context(
            serving(tmp_path / str(next(numbers)), *provider, **settings)
        )
