import os
from pathlib import Path

import pytest

from support.manual.page import name_of_test, pages
from support.manual.reader import Reader


@pytest.fixture
def reader(request):
    """A new user with a key, at the top of the page that the test's file is named for."""
    [page] = [page for page in pages() if name_of_test(page) == request.path.name]
    failures = request.session.testsfailed
    with Reader(page.read_text(), Path(os.environ["HOME"])) as reader:
        yield reader
    if request.session.testsfailed == failures:
        assert not reader.left, "These blocks of the page were not run"
