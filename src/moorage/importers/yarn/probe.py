"""YARN's readiness checks as a program: `TIMEOUT HOST PORT`, or `TIMEOUT URL LEAST MOST`.

A service's command holds this text itself, so it may import only the standard library.
"""

import socket
import sys
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener


def failure(milliseconds: str, address: str, *numbers: str) -> str | None:
    timeout, bounds = int(milliseconds) / 1000, [int(number) for number in numbers]
    try:
        if len(bounds) == 1:
            socket.create_connection((address, bounds[0]), timeout).close()
            return None
        status = _status(address, timeout)
    except (OSError, ValueError, HTTPException) as error:
        return f"{address}: {error}"
    return None if bounds[0] <= status <= bounds[1] else f"{address} answered {status}"


def _status(url: str, timeout: float) -> int:
    try:
        with build_opener(ProxyHandler({})).open(url, timeout=timeout) as response:
            return int(response.status)
    except HTTPError as error:
        return error.code


if __name__ == "__main__":
    sys.exit(failure(*sys.argv[1:]))
