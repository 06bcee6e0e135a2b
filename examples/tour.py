"""The programs that tour.yaml runs. They find each other through the run's folder of logs."""

import os
import random
import sys
import time
from collections import Counter
from collections.abc import Callable
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer

SHARED = Path(os.environ["MOORAGE_LOGS"])
NAME = os.environ["MOORAGE_NAME"]
BOOKS = {
    "tides": "the tide lifts the boats and the tide lets the boats down",
    "knots": "a bowline holds and a hitch slips when the rope is wet",
    "ports": "the harbor has a berth for the ferry and a buoy for the rest",
}


def port_file(replica: str) -> Path:
    return SHARED / f"{replica.replace('/', '-')}.port"


def get(replica: str, book: str) -> str:
    connection = HTTPConnection("127.0.0.1", int(port_file(replica).read_text()), timeout=300)
    connection.request("GET", f"/{book}")
    return connection.getresponse().read().decode()


def serve(answer: Callable[[str], str]) -> None:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(answer(self.path[1:]).encode())

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        port_file(NAME).write_text(str(server.server_address[1]))
        print(f"{NAME} serves on {os.environ['MOORAGE_NODE']}", flush=True)
        server.serve_forever()


def count(book: str) -> None:
    words = get(f"web/proxy/{random.randrange(4)}", book).split()
    time.sleep(1)  # long enough to be seen on the timeline
    (SHARED / f"{book}.words").write_text("\n".join(words))
    print(f"{book} has {len(words)} words")


def total() -> None:
    words = Counter(" ".join(path.read_text() for path in SHARED.glob("*.words")).split())
    time.sleep(1)
    print(f"{words.total()} words; the most common are {words.most_common(3)}")


match sys.argv[1:]:
    case ["serve-books"]:
        serve(lambda book: BOOKS.get(book, ""))
    case ["serve-proxy"]:
        serve(lambda book: get("library/shelf/0", book))
    case ["ping"]:
        sys.exit(get(NAME, "tides") != BOOKS["tides"])
    case ["count", book]:
        count(book)
    case ["total"]:
        total()
