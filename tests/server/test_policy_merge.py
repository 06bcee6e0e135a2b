"""The policy at a restart: of the files and of `policy set`, each key follows the later word."""

import os
from dataclasses import replace

import pytest

import moorage
from moorage.files.source import Source
from moorage.server import commands
from needs import need
from servers import Served


def restart(server, policy):
    (file := server.folder / "site.yaml").write_text(f"policy: {policy}")
    server.setup = replace(server.setup, files=moorage.load(file))
    return server.start().view.policies()[-1]


def set_policy(server, policy):
    source = Source("changes.yaml", server.folder, f"policy: {policy}".encode())
    commands.set_policy(server.core, server.core.policies.overridden([source], None), "root", "")


def test_an_edit_of_the_files_keeps_what_was_set_for_other_keys(simulated):
    restart(simulated, "{defaults: {memory: 1Gi}, limits: {user: {cpu: 3}}, failover: 5s}")
    set_policy(simulated, "{preset: fair-share, limits: {user: {running: 1}}}")
    for memory in ("2Gi", "3Gi"):
        files = f"{{defaults: {{memory: {memory}}}, limits: {{user: {{cpu: 2}}}}}}"
        version = restart(simulated, files)
        assert version.keys["preset"] == "fair-share"
        assert version.keys["limits"] == {"user": {"running": 1, "cpu": 2}}
        assert version.keys["defaults"] == {"memory": memory}
        assert "failover" not in version.keys
        assert version.reason == (
            "the changed files keep what `policy set` gave for limits.user.running, the queue"
        )
        assert restart(simulated, files) == version
        assert simulated.view.policy.limits[0].running == 1


def test_the_files_win_a_conflict_and_the_version_says_so(simulated):
    restart(simulated, "{preset: easy, failover: 5s}")
    set_policy(simulated, "{queue: {starvation: 1h}, failover: 6s, shares: {ana: 2}}")
    version = restart(simulated, "{preset: conservative, failover: 7s}")
    assert (version.keys["preset"], version.keys["failover"]) == ("conservative", "7s")
    assert "queue" not in version.keys
    assert version.reason == (
        "the changed files overrule what `policy set` gave for failover, the queue; "
        "they keep what `policy set` gave for shares.ana"
    )


def test_a_server_of_several_users_shares_fairly_unless_the_operator_has_chosen(tmp_path):
    need(os.geteuid() == 0, "root")
    (site := tmp_path / "site.yaml").write_text("policy: {failover: 5s}")

    def preset_after(policy):
        server.stop()
        site.write_text(f"policy: {policy}")
        return server.start().get("/v1/policy")["policy"]["preset"]

    with Served(tmp_path, site) as server:
        assert server.get("/v1/policy")["policy"]["preset"] == "fair-share"
        assert preset_after("{preset: easy}") == "easy"
        server.post("/v1/policy", {"preset": "conservative"})
        assert preset_after("{}") == "conservative"
        assert "keep what `policy set` gave for the queue" in server.said
        assert server.post("/v1/policy/reset")["policy"]["preset"] == "fair-share"


def test_a_flag_is_a_choice_too(tmp_path):
    with Served(tmp_path, "--policy", "easy") as server:
        assert server.get("/v1/policy")["policy"]["preset"] == "easy"


@pytest.mark.parametrize("chosen", [True, False])
def test_a_new_default_reaches_a_store_only_if_nobody_chose_the_old_one(simulated, chosen):
    if chosen:
        set_policy(simulated, "{preset: fcfs}")
        set_policy(simulated, "{preset: easy}")
    (file := simulated.folder / "default.yaml").write_text("policy: {preset: fair-share}")
    simulated.setup = replace(
        simulated.setup, files=replace(moorage.load(file), chooses_queue=False)
    )
    preset = simulated.start().view.policies()[-1].keys["preset"]
    assert preset == ("easy" if chosen else "fair-share")
