"""The lab that the tests of one module share."""

import pytest

from lab.namespace import Lab


@pytest.fixture(scope="module")
def lab(request):
    failures_before = request.session.testsfailed
    with Lab() as lab:
        yield lab
        lab.keep |= request.session.testsfailed > failures_before
