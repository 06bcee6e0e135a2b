cimport cython
from libc.stdint cimport int64_t as i64

from moorage.placement.local_search.constraint_counts cimport ConstraintCounts
from moorage.placement.local_search.node_loads cimport Loads
from moorage.search.tables cimport Pool, Rows, Tally

cdef int _NOWHERE, _NONE


@cython.final
cdef class State:
    cdef readonly ConstraintCounts counts
    cdef readonly Loads loads
    cdef readonly int new, movable
    cdef readonly int[::1] tolerated
    cdef readonly double soft_cost
    cdef int replicas, _recording
    cdef i64 effort, _hard_extent
    cdef int[::1] home, head, after, _before, _first, _bound, _local, _capped, _subject_counter, may_help
    cdef int[::1] _on_arrival
    cdef unsigned long long[::1] _rule_bits, _watcher_bits
    cdef double[::1] weight, soft_weight, move_weight
    cdef Rows bindings, _rule_bindings, _watching
    cdef Tally _binding_of, _tolerance
    cdef Pool conflicts, soft_conflicts, displaced

    @cython.locals(replica=int, kind=int, node=int, binding=int, extent=i64)
    cdef _place_running(self, encoding)
    cpdef i64 faults(self) noexcept nogil
    cpdef set_tolerated(self, int replica, bint tolerated)
    cpdef resize(self, int node, int resource, i64 change)
    cpdef assign(self, const int[::1] nodes)
    cpdef void move(self, int replica, int node) noexcept nogil
    cdef inline bint may_concern(self, int kind, int other) noexcept nogil
    cdef i64 extent_of(self, int replica, int binding) noexcept nogil
    cdef inline i64 _beyond_tolerated(self, int replica, int binding, int node, i64 extent) noexcept nogil
    cdef double rule_delta(self, int replica, int node) noexcept nogil
    @cython.locals(binding=int)
    cdef double _delta_for_residents(self, int rule, int candidate, int host) noexcept nogil
    cdef double _delta_for_subjects(self, int rule, int candidate, int host, bint everywhere) noexcept nogil
    cdef double _delta_by_sets(self, int binding, int candidate, int host, bint everywhere) noexcept nogil
    @cython.locals(change=i64)
    cdef double _delta_for_set(self, int binding, int node, int candidate, int host) noexcept nogil
    @cython.locals(extent=i64, change=i64)
    cdef double _delta_for(self, int subject, int binding, int candidate, int host) noexcept nogil
    cdef double _charge(self, int binding, int subject, i64 change) noexcept nogil
    cdef void _record(self, int binding, int subject, i64 change) noexcept nogil
    cdef void _apply(self, int replica, int node, int sign) noexcept nogil
    cdef void _link(self, int replica, int node) noexcept nogil
    cdef void _unlink(self, int replica, int node) noexcept nogil
