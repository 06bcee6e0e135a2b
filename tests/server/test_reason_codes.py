"""Every reason in the server's JSON has a code, and `why` tells the story of the work."""

from moorage.model.attempt import State
from moorage.scheduler.events import Ended
from simulated_core import ANA, BOB

WORK = """
    jobs:
      - {name: wide, cpu: 2, count: 2, command: [3, 1]}
      - {name: next, command: [1, 0]}
      - {name: later, after: wide, command: [1, 0]}
"""


def codes(server):
    return [server.item(name)["reason_code"] for name in ("wide", "next", "later")]


def test_codes_are_given_while_work_waits_and_outlast_a_restart(simulated):
    simulated.submit(WORK)
    assert codes(simulated) == ["", "resources", "dependency"]
    simulated.run(6)
    reason = simulated.item("later")["reason"]
    assert codes(simulated) == codes(simulated.start()) == ["failed", "", "dependency"]
    assert simulated.item("later")["reason"] == reason
    assert [each["reason_code"] for each in simulated.item("wide")["attempts"]] == ["failed"]
    simulated.submit("jobs: [{name: last, after: wide, command: [1, 0]}]")
    assert simulated.item("last")["reason_code"] == "dependency"


def test_why_tells_the_story_of_a_part_even_after_its_end(simulated):
    simulated.submit("jobs: [{name: sweep, array: 1-2, retries: 1, command: [1, 3]}]")
    simulated.run(5)
    story = simulated.view.why(simulated.find("sweep[2]"), ANA)["story"]
    assert {each["name"] for each in story} == {"sweep[2]"}
    assert [each["to"] for each in story].count("running") == 2
    assert [each["from"] for each in story[1:]] == [each["to"] for each in story[:-1]]
    assert story[-1]["reason_code"] == "failed"


def test_the_story_shows_no_command_to_other_users(simulated):
    (job,) = simulated.submit("jobs: [{name: a, command: [9, 0]}]")
    (attempt,) = simulated.core.index.running
    simulated.core.turn([Ended(attempt, State.FAILED, 127, "cannot run 'secret': not found")])
    own, others = (simulated.view.why(simulated.find(job), each) for each in (ANA, BOB))
    assert "secret" in str(own["story"])
    assert "secret" not in str(others)
