from pathlib import Path
from textwrap import dedent

import pytest

from moorage.loading.readers import load
from moorage.model.errors import InputError


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Load each text, or each run of bytes, from a file of its own: a, b and so on."""
    monkeypatch.chdir(tmp_path)

    def read(*contents, **flags):
        names = "abcdefgh"[: len(contents)]
        for name, content in zip(names, contents, strict=True):
            if isinstance(content, str):
                content = dedent(content).removeprefix("\n").encode()
            Path(name).write_bytes(content)
        return load(list(names), **flags)

    return read


@pytest.fixture
def faults(read):
    """Everything that `read` complains of, as the user sees it."""

    def faults(*contents, **flags):
        with pytest.raises(InputError) as refusal:
            read(*contents, **flags)
        return [str(complaint) for complaint in refusal.value.diagnostics]

    return faults


@pytest.fixture
def fault(faults):
    """The one thing that `read` complains of."""

    def fault(*contents, **flags):
        (only,) = faults(*contents, **flags)
        return only

    return fault
