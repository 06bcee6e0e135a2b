"""Who holds what, and what the diagnosis of a shortage reads from that."""

from builders import cluster, job, resources
from moorage.cluster import shortage
from moorage.cluster.ledger import Allocation
from moorage.cluster.state import ClusterState, ExternalLoad, JobAllocation
from moorage.model.job_reasons import Amount, NodesClosed, NodesTooSmall, TooFewFit


def free_cores(ledger):
    return (ledger.free[:, 0] // 1000).tolist()


def busy_state():
    """Two nodes of 8 cores, on which a service holds 1, others hold 2 and a job holds 4."""
    state = ClusterState(cluster(2, cpu=8))
    state.set_service("web", [Allocation("web", resources(1), {0: 1})])
    state.set_external(ExternalLoad([Allocation("others", resources(2), {1: 1})]))
    state.add_job("train", JobAllocation.of("train", job("train", cpu=4).step, {0: 1}, 0))
    return state


def test_jobs_count_in_one_ledger_and_services_and_external_load_in_both():
    state = busy_state()
    assert (free_cores(state.ledger), free_cores(state.without_jobs)) == ([3, 6], [7, 6])
    state.check_invariants()


def test_external_load_is_no_service_and_replaces_the_earlier_load():
    state = busy_state()
    assert state.services_with_room == ["web"]
    state.set_external(ExternalLoad(permanent=[Allocation("daemon", resources(1), {0: 1})]))
    assert free_cores(state.without_jobs) == [6, 8]
    assert not state.external


def test_closing_a_node_changes_no_amount():
    state = busy_state()
    state.set_down(frozenset([0]))
    assert state.closed_mask.tolist() == [True, False]
    assert free_cores(state.ledger) == [3, 6]


def test_a_copy_without_a_service_leaves_the_state_alone():
    state = busy_state()
    assert free_cores(state.copy_without(["web"])) == [4, 6]
    assert free_cores(state.copy_without(["web"], jobs=False)) == [8, 6]
    assert free_cores(state.ledger) == [3, 6]


def test_a_shortage_names_the_resource_and_counts_only_open_nodes():
    state, step = busy_state(), job("large", cpu=7).step
    assert shortage.beside_services(step, state) is None
    state.drained = frozenset([0])
    reason = shortage.beside_services(step, state)
    assert isinstance(reason, NodesTooSmall)
    assert (reason.most, reason.where.drained) == (Amount("cpu", 6000), True)
    assert shortage.on_empty_cluster(step, state) is None
    state.set_down(frozenset([1]))
    assert isinstance(shortage.beside_services(step, state), NodesClosed)


def test_a_gang_is_told_how_many_members_fit():
    state, step = busy_state(), job("gang", cpu=3, count=5).step
    reason = shortage.on_empty_cluster(step, state)
    assert isinstance(reason, TooFewFit)
    assert (reason.needs, reason.fit) == ((Amount("cpu", 3000),), 4)
    assert shortage.at_present(step, state)[0].fit == 3
