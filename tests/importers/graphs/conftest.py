from pathlib import Path

import pytest

from moorage.files.diagnostics import Diagnostics
from moorage.files.source import Source
from moorage.importers.task_graphs import read_graph
from moorage.model.errors import InputError


class Reader:
    def __init__(self):
        self._warnings = Diagnostics()

    def __call__(self, text):
        return read_graph(Source("given.txt", Path(), text.encode()), self._warnings)

    def tasks(self, text):
        (workflow,) = self(text).workflows
        return {task.name: task for task in workflow.tasks}

    def edges(self, text):
        tasks = self.tasks(text).values()
        return {(p, task.name): size for task in tasks for p, size in task.parents.items()}

    def fault(self, text):
        with pytest.raises(InputError) as raised:
            self(text)
        return str(raised.value)

    @property
    def warnings(self):
        return "\n".join(map(str, self._warnings.in_order([])))


@pytest.fixture
def read():
    return Reader()
