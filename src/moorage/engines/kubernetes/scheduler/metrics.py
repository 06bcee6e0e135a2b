"""What the scheduler says of itself to Prometheus and to the kubelet's probes."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_STUCK = 300.0
"""Seconds beyond its search for which the loop may be silent."""


class Metrics:
    def __init__(self, search_seconds: float) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.leader = self._gauge("leader", "1 while this replica leads.")
        self.waiting = self._gauge("waiting_pods", "Our pods that have no node.")
        self.half_bound = self._gauge("half_bound_gangs", "Gangs that are bound in part.")
        self.bound = self._counter("bound_pods", "Pods bound.")
        self.failed = self._counter("failed_bindings", "Bindings that were refused or got lost.")
        self.stale = self._counter("stale_placements", "Placements overtaken before their binding.")
        self.evicted = self._counter("evicted_pods", "Pods evicted from gangs bound in part.")
        self.lapses = self._counter("watch_errors", "Lists and watches that failed.")
        self.faults = self._counter("faults", "Errors in moorage itself that it has survived.")
        self.cycles = Histogram(
            "moorage_kubernetes_cycle_seconds", "Time to place a batch.", registry=self.registry
        )
        self._patience, self._beaten = _STUCK + search_seconds, time.monotonic()
        self.is_ready = False
        """Whether it stands by, or leads with all its watches up."""

    @property
    def is_alive(self) -> bool:
        return time.monotonic() < self._beaten + self._patience

    def beat(self, *, current: bool) -> None:
        self._beaten, self.is_ready = time.monotonic(), current
        self.leader.set(1)

    def stand_by(self) -> None:
        self._beaten, self.is_ready = time.monotonic(), True
        for gauge in (self.leader, self.waiting, self.half_bound):
            gauge.set(0)

    def _gauge(self, name: str, about: str) -> Gauge:
        return Gauge(f"moorage_kubernetes_{name}", about, registry=self.registry)

    def _counter(self, name: str, about: str) -> Counter:
        return Counter(f"moorage_kubernetes_{name}", about, registry=self.registry)
