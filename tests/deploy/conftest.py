from contextlib import closing

import pytest

from compose_stack import Stack


@pytest.fixture
def stack(tmp_path):
    with closing(Stack(tmp_path)) as stack:
        yield stack
