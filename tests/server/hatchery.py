"""`moorage` with these arguments, once for each line of input, and without the time of importing.

It answers with the process id, and again when that process has ended.
"""

import gc
import os
import sys
from pathlib import Path

import moorage.cli.app
import moorage.cli.io
import moorage.cli.serve
import moorage.server.serving  # noqa: F401
from moorage.cli import main
from moorage.formats.flags import equal_nodes
from moorage.formats.source import Source
from moorage.formats.workload.host import WORK, Host
from moorage.formats.workload.sent import read_sent
from moorage.model.cluster import Cluster
from moorage.model.policy import Policy

if __name__ == "__main__":
    # The reader builds its schema at the first file.
    sample = Source("a", Path("/"), b'{"jobs": [{"name": "a"}]}')
    read_sent([sample], Host(Cluster(equal_nodes("1")), WORK), Policy())
    gc.freeze()  # A collection in a fork would copy all memory.
    for _ in sys.stdin:
        if not (child := os.fork()):
            sys.exit(main())
        print(child, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
