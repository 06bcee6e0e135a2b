"""`why` and `status` say when output was cut or lost."""

import io
from dataclasses import replace

from moorage.report import queue_terminal
from moorage.report.screen import Screen
from servers import Served, eventually

CUT = "12Mi of its output was cut, because its log reached the limit of 100Mi"


def shown(show, *arguments):
    stream = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")
    show(Screen(stream), *arguments, 0.0)
    stream.seek(0)
    return stream.read()


def test_the_item_its_part_and_its_attempt_each_say_so_once(simulated):
    poll = simulated.machine.poll
    simulated.submit("jobs: [{name: a, array: 1-2, command: [1, 0]}]")
    simulated.machine.poll = lambda: [
        replace(event, lost_output=CUT) if hasattr(event, "state") and event.attempt == 2 else event
        for event in poll()
    ]
    simulated.run(3)
    item = simulated.start().item("a")
    assert (item["state"], item["lost_output"]) == ("succeeded", f"a[2]: {CUT}")
    assert [each["lost_output"] for each in item["attempts"]] == ["", CUT]
    assert [simulated.item(f"a[{index}]")["lost_output"] for index in (1, 2)] == ["", CUT]
    assert CUT in shown(queue_terminal.show_items, [item])
    assert shown(queue_terminal.show_why, simulated.view.why(simulated.find("a"))).count(CUT) == 1


def test_a_real_log_is_known_to_be_cut_while_it_grows_and_afterwards(tmp_path):
    (tmp_path / "site.yaml").write_text("policy: {log_limit: 1Mi}")
    with Served(tmp_path, "site.yaml") as server:
        job = server.submit("sh", "-c", "seq 1000000; until [ -e go ]; do sleep 0.02; done")
        eventually(lambda: "were cut" in server.item(job)["lost_output"])
        assert "were cut" in server.item(job, "/why")["details"][-1]
        (tmp_path / "go").touch()
        assert "policy.log_limit" in server.wait(job)["lost_output"]
