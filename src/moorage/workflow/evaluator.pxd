cimport cython
from libc.stdint cimport int64_t as i64

from moorage.network.traffic cimport Traffic
from moorage.search.heaps cimport Heaps
from moorage.workflow.graph cimport Candidate, Graph

cdef double _NEVER


@cython.final
cdef class Evaluator:
    cdef readonly Graph graph
    cdef readonly Candidate candidate
    cdef readonly Traffic traffic
    cdef readonly i64 started, ended
    cdef readonly i64[::1] sequence, cause, rank
    cdef readonly double[::1] arrived
    cdef double _now
    cdef bint _ideal
    cdef Heaps _events, _ready
    cdef i64 _visits
    cdef i64[::1] _missing, _follower, _last, _to_visit, _is_marked
    cdef i64[:, ::1] _free
    cdef double[::1] _due

    cpdef void begin(self) noexcept nogil
    cpdef bint run(self, i64 instants) noexcept nogil
    cdef inline void _satisfy(self, i64 task, i64 cause, double time) noexcept nogil
    cdef inline void _enqueue(self, i64 task) noexcept nogil
    cdef inline void _mark_to_visit(self, i64 node) noexcept nogil
    cdef void _dispatch(self, i64 node) noexcept nogil
    cdef inline bint _fits(self, i64 task, i64 node) noexcept nogil
    cdef void _start(self, i64 task) noexcept nogil
    cdef void _end(self, i64 task) noexcept nogil
