"""The dashboard of a real server, in a real browser."""

import http.client
import socket
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from browsers import chromium
from command import QuickShell
from servers import PATIENCE, RefusedError, Served

NAMES = ["<script>", "\"'><img\\src=x>{{7*7}}<!--", "&lt;"]
ESCAPES = "\x1b[31mred\x07"
DATA = ("/present", "/past/hour", "/past/day", "/past/week", "/metrics")


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=1000 * PATIENCE)
    with chromium() as launched:
        yield launched
    expect.set_options(timeout=None)


@pytest.fixture
def page(browser):
    with closing(browser.new_page()) as opened:
        yield opened


@pytest.fixture
def site(tmp_path):
    with Served(tmp_path, "--nodes", "2x2", "--web", 0) as served:
        yield served


def address(site):
    return site.get("/v1/server")["dashboard"]


def fetch(site, path, method="GET", **headers):
    """Send the token, unless the headers say otherwise."""
    url = urlsplit(address(site))
    token = {"Authorization": f"Bearer {url.fragment.removeprefix('token=')}"}
    with closing(http.client.HTTPConnection(url.netloc, timeout=PATIENCE)) as line:
        line.request(method, path, headers=token | headers)
        response = line.getresponse()
        return response.status, response.read().decode(), response.headers


def test_the_page_follows_the_server_and_names_stay_text(site, page):
    trouble, origin = [], address(site).partition("#")[0]
    page.on("request", lambda sent: sent.url.startswith(origin) or trouble.append(sent.url))
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.goto(address(site))
    expect(page.locator("h1:visible")).to_have_text("Nothing is running or waiting")
    expect(page.locator("#queue")).to_contain_text("The queue is empty")

    site.wait(site.submit("sh", "-c", "exit 3", name="<i>broken"))
    running = [site.submit("sleep", "600", name=name, time_limit="1h") for name in NAMES]
    for _ in range(10):
        site.submit("true", name="<b>wide", cpu="2")
    expect(page.locator("h1:visible")).to_have_text("3 running and 10 waiting")
    expect(page.locator("#running li b")).to_have_text(NAMES)
    first = page.locator("#waiting li").first
    expect(first).to_contain_text(site.item(running[-1] + 1)["reason"])
    expect(first).to_contain_text("starts in ~")
    expect(page.locator("#nodes")).to_contain_text("2 of 2")
    expect(page.locator("#timeline .bar")).to_have_count(4)
    expect(page.locator("#timeline")).to_contain_text("<script>")
    expect(page.locator("#problems")).to_contain_text("<i>broken")
    expect(page.locator("#score .total")).to_be_visible()
    expect(page.locator("#usage canvas").first).to_be_visible()
    with pytest.raises(RefusedError, match="control character"):
        site.submit("true", name=ESCAPES)
    site.post("/v1/policy", {"preset": "fair-share", "reason": f"<img src=x>{ESCAPES}"})
    expect(page.locator("#policy")).to_contain_text(r"<img src=x>\x1b[31mred\x07")
    assert page.locator("main img, main script:not([type='application/json'])").count() == 0
    assert "\x1b" not in page.content()

    page.locator("#waiting summary").click()
    site.order(running[-1] + 1, "hold")
    expect(page.locator("#held li")).to_have_count(1)
    expect(page.locator("#waiting details li")).to_be_visible()
    assert trouble == []


def test_the_page_says_when_it_lacks_the_token_or_the_server(site, page):
    page.goto(address(site) + "x")
    expect(page.locator("h1:visible")).to_have_text("This page needs its token")
    page.goto(address(site))
    expect(page.locator("#pulse")).to_have_text("Live")
    site.arguments = (*site.arguments[:-1], urlsplit(address(site)).port)
    site.stop()
    expect(page.locator("#pulse")).to_have_text("The server does not answer")
    site.start()
    expect(page.locator("#pulse")).to_have_text("Live")


def test_the_port_admits_only_readers_with_the_token_and_shows_no_secrets(site):
    secret = {"PATH": "/bin:/usr/bin", "KEY": "hunter2"}
    site.wait(site.submit("sh", "-c", "echo hunter2; exit 1", name="a", env=secret))
    site.reaches(site.submit("sh", "-c", "sleep 600 # hunter2", name="b", env=secret), "running")
    for path in DATA:
        status, text, headers = fetch(site, path)
        assert status == 200
        assert "hunter2" not in text
        assert "default-src 'none'; script-src 'self';" in headers["Content-Security-Policy"]
        for wrong in ("", "Bearer", "Bearer wrong", "Bearer \xe9"):
            assert fetch(site, path, Authorization=wrong)[0] == 401
        assert fetch(site, path, "POST")[0] == 405
    for host in ("example.org", "localhost.example.org", "127.0.0.1.example.org:80", ""):
        assert {fetch(site, path, Host=host)[0] for path in ("/", *DATA)} == {421}
    assert fetch(site, "/present", Host="localhost:9")[0] == 200
    assert {fetch(site, path)[0] for path in ("/v1/work/1", "/v1/work/1/log")} == {404}
    assert site.home.store.stat().st_mode & 0o077 == 0, "the store holds the token"


def test_metrics_are_on_the_socket_and_on_the_port(site):
    site.wait(site.submit("false"))
    site.reaches(site.submit("sleep", "600", cpu="1.5"), "running")
    site.post("/v1/nodes/drain", {"nodes": site.get("/v1/nodes")["nodes"][1]["name"]})
    site.submit("true", cpu="2")
    expected = {
        ("moorage_work", "running"): 1,
        ("moorage_work", "waiting"): 1,
        ("moorage_work", "held"): 0,
        ("moorage_attempts_ended_total", "failed"): 1,
        ("moorage_nodes", "drained"): 1,
        ("moorage_cpu_capacity_cores",): 4,
        ("moorage_cpu_used_cores",): 1.5,
        ("moorage_store_writable",): 1,
    }
    for text in (site.get("/metrics").decode(), fetch(site, "/metrics")[1]):
        samples = (each for f in text_string_to_metric_families(text) for each in f.samples)
        found = {(each.name, *each.labels.values()): each.value for each in samples}
        assert found.items() >= expected.items()


def test_a_port_that_is_taken_is_refused(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = QuickShell(tmp_path).moorage("serve", "--home", "home", "--web", port, status=2)
    assert f"cannot listen on port {port}: Address already in use" in done.stderr
