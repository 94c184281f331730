import pytest

from support.model import ScriptedModel


@pytest.fixture(scope="module")
def recording(refusals_file):
    model = ScriptedModel("support.recording_model")
    yield model
    model.stop()
