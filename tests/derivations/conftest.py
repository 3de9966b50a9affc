import pytest

import derivs
from derivs.derivations.proofreading import INTERNAL_ERROR


@pytest.fixture
def write_document(tmp_path):
    def write(text, name="page.md"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    return write


@pytest.fixture
def proofread_text(write_document):
    def proofread(text, name="page.md"):
        steps = derivs.proofread(write_document(text, name))
        assert not any(INTERNAL_ERROR in step.reason for step in steps), str(steps)
        return steps

    return proofread


@pytest.fixture
def list_verdicts(proofread_text):
    return lambda text, name="page.md": [str(step.verdict) for step in proofread_text(text, name)]
