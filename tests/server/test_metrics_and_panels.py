"""The dashboard and the metrics over made-up views: large ones, and ones with any names."""

import asyncio
from types import SimpleNamespace

from aiohttp.test_utils import make_mocked_request
from prometheus_client.parser import text_string_to_metric_families

from builders import cluster
from histories import history, row
from moorage.model.attempt import State
from moorage.model.policy import Policy
from moorage.server.dashboard import panels
from moorage.server.dashboard.panels import nodes_section
from moorage.server.dashboard.routes import Feed
from moorage.server.metrics import metrics_handler
from moorage.server.view import PolicyVersion


def nodes(count):
    amounts = {"capacity": {"cpu": 8, "memory": None}, "used": {"cpu": 2, "memory": 0}}
    return [{"name": f"n{n}", "drained": n == 3, "running": 1, **amounts} for n in range(count)]


def test_users_have_a_bounded_number_of_labels_over_all_scrapes():
    counts, labels = {}, set()
    view = SimpleNamespace(
        counts=lambda: counts,
        nodes=lambda: nodes(3),
        totals=dict,
        policies=lambda: [SimpleNamespace(version=1)],
        trouble=None,
    )
    handler = metrics_handler(view)
    for scrape in range(3):
        counts = {(f'"u\n\udcff{scrape}-{n}', State.WAITING): 2 for n in range(80)}
        text = asyncio.run(handler(make_mocked_request("GET", "/metrics"))).text
        families = {each.name: each.samples for each in text_string_to_metric_families(text)}
        assert sum(each.value for each in families["moorage_user_work"]) == 160
        assert "moorage_memory_capacity_bytes" not in families
        labels |= {each.labels["user"] for each in families["moorage_user_work"]}
    assert len(labels) == 51


def test_names_that_another_scheduler_admits_stay_text_in_every_part():
    name, now = "<x>\x1b[2J\u202e\udcff", 1.8e9
    item = {"id": 1, "name": name, "kind": "job", "user": name, "state": "waiting"}
    item |= {"nodes": [name], "reason": name, "resources": {name: 1}}
    ran = row(now - 9, now - 8, now - 1, name=name, user=name, nodes=name, state="failed")
    view = SimpleNamespace(
        cluster=cluster(1),
        policy=Policy(),
        trouble=name,
        now=lambda: now,
        counts=lambda: {(name, State.WAITING): 1, ("ana", State.WAITING): 1},
        nodes=lambda: [nodes(1)[0] | {"name": name, "drained": True}],
        listed=lambda _: {"now": now, "total": 2, "items": [item]},
        history=lambda *_, **__: history(ran),
        policies=lambda: [PolicyVersion(1, now, name, name, {})],
        recall=lambda _: {"note": name + name, "time": now},
    )
    parts = asyncio.run(panels.current_sections(view)) | asyncio.run(
        panels.history_sections(view, 3600)
    )
    showing = {place for place, html in parts.items() if r"&lt;x&gt;\x1b[2J\u202e\udcff" in html}
    assert showing == {"opening", "nodes", "queue", "users", "policy", "timeline", "failures"}
    assert not any(raw in html for html in parts.values() for raw in ("<x>", "\x1b", "\udcff"))


def test_many_nodes_share_squares():
    section = nodes_section(nodes(6000))
    assert section.count("data-tip") == 600
    assert "n0 to n9&#10;Drained&#10;10 running&#10;Cores: 20 of 80" in section


def test_a_part_is_made_only_when_asked_for_and_once_for_all_viewers():
    made = []

    async def make():
        made.append(await asyncio.sleep(0))
        return {"place": "<p>"}

    async def look():
        feed = Feed(make, pause=3600)
        assert made == []
        return await asyncio.gather(*(feed() for _ in range(5)))

    assert asyncio.run(look()) == 5 * [b'{"place": "<p>"}']
    assert len(made) == 1
