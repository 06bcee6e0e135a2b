import pytest

import logs
import moorage


@pytest.fixture
def site(tmp_path):
    """Loads jobs as a log, with further files. Without any, the site does not backfill."""

    def site(rows, *texts, **flags):
        files = [tmp_path / f"file{n}" for n in range(len(texts) + 1)]
        for file, text in zip(files, [logs.swf(rows), *texts], strict=True):
            file.write_text(text)
        return moorage.load(*files, **{"policy": None if texts else "fcfs", **flags})

    return site
