"""What the dashboard and the metrics cost does not grow with the cluster, the users or viewers."""

import asyncio
from types import SimpleNamespace

from aiohttp.test_utils import make_mocked_request
from prometheus_client.parser import text_string_to_metric_families

from moorage.model.attempt import State
from moorage.server.dashboard.feed import Feed
from moorage.server.dashboard.nodes import nodes_section
from moorage.server.metrics import metrics_handler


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
