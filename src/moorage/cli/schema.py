"""`moorage schema`."""

import json

from moorage.cli.status import Status


def schema() -> Status:
    """Print the JSON Schema of the workload file, with which editors complete and check keys."""
    from moorage.formats.workload.json_schema import json_schema

    print(json.dumps(json_schema(), indent=2))
    return Status.DONE
