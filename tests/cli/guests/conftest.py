import pytest
from rig import Rig


@pytest.fixture(scope="module")
def rig(lab, request):
    with Rig(lab, getattr(request.module, "HANDLERS", ("lungate",))) as rig:
        rig.start()
        yield rig
