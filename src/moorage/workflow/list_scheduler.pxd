cimport cython
from libc.stdint cimport int64_t as i64

from moorage.search.heaps cimport Heaps
from moorage.workflow.graph cimport Candidate, Graph

cdef double _NEVER, _TIE
cdef i64 _LOOKS


@cython.final
cdef class Calendar:
    cdef Graph _graph
    cdef i64 effort, _used, _most_open
    cdef double[::1] _time
    cdef i64[::1] _next, _previous, _last, _finger, _oldest, _open
    cdef i64[:, ::1] _free

    cdef void clear(self) noexcept nogil
    cdef inline double earliest(self, i64 task, i64 node, double start, double length, double too_late) noexcept nogil
    cdef void book(self, i64 task, i64 node, double start, double end) noexcept nogil
    cdef inline bint _holds(self, i64 span, i64 task) noexcept nogil
    cdef inline i64 _span_at(self, i64 node, double time) noexcept nogil
    cdef inline i64 _split(self, i64 node, double time) noexcept nogil
    cdef inline void _merge(self, i64 node, i64 span) noexcept nogil


@cython.final
cdef class ListScheduler:
    cdef readonly Graph graph
    cdef readonly Candidate candidate
    cdef Calendar calendar
    cdef public bint inserting
    cdef public double delay_factor
    cdef double _instant, _found, _last_arrival
    cdef double[::1] _last_start

    cpdef void clear(self) noexcept nogil
    @cython.locals(time=double)
    cpdef double ready(self, i64 task, i64 node) noexcept nogil
    cpdef double start_on(self, i64 task, i64 node, double ready) noexcept nogil
    @cython.locals(chosen=i64, sender=i64, elsewhere=double, ready=double, soonest=double)
    cpdef i64 best_node(self, i64 task) noexcept nogil
    @cython.locals(chosen=i64, least=double)
    cpdef i64 fastest_idle(self, i64 task, double now) noexcept nogil
    @cython.locals(last=i64, latest=double, arrival=double)
    cpdef i64 last_sender(self, i64 task) noexcept nogil
    @cython.locals(end=double)
    cpdef void book(self, i64 task, i64 node, double start) noexcept nogil
    cpdef void place(self, i64 task) noexcept nogil
    cpdef void place_all(self, i64 first, i64 last)
    cpdef i64 place_soonest(self, Heaps free) noexcept nogil
    cdef inline double _start(self, i64 task, i64 node, double ready, double length, double too_late) noexcept nogil
