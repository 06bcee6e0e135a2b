cimport cython
from libc.stdint cimport int64_t as i64

from moorage.search.rng cimport Rng
from moorage.workflow.graph cimport Candidate, Graph

cdef double _NEVER
cdef int _SHIFTS, _REPLANS, _EXCHANGES, _MOVES


@cython.final
cdef class Neighborhood:
    cdef Graph _graph
    cdef Candidate _candidate
    cdef Rng _rng
    cdef bint unplaced
    cdef i64 _length, _mark
    cdef i64[::1] _position, _chain, _group, _marked

    cdef void analyze(self, i64 last) noexcept nogil
    cdef bint change(self) noexcept nogil
    @cython.locals(step=i64, held=i64, position=i64, to=i64, ahead=i64)
    cdef bint _shift(self, i64 task, i64 goal) noexcept nogil
    @cython.locals(last=i64)
    cdef bint _replan(self, i64 task) noexcept nogil
    @cython.locals(first=i64, last=i64, traded=bint)
    cdef bint _exchange(self, i64 task, i64 node) noexcept nogil
    @cython.locals(size=i64, done=i64, member=i64, other=i64)
    cdef bint _move(self, i64 task, i64 node, double heavy) noexcept nogil
    cdef inline bint _assign(self, i64 task, i64 node) noexcept nogil
    @cython.locals(cause=i64, latest=double, arrival=double)
    cdef i64 _cause(self, i64 task) noexcept nogil
    cdef inline bint _coin(self) noexcept nogil
    cdef i64 _some_task(self) noexcept nogil
    cdef i64 _some_node(self, i64 task) noexcept nogil
    cdef double _some_size(self, i64 task) noexcept nogil
    cdef i64 _distance(self) noexcept nogil
    @cython.locals(position=i64)
    cdef i64 _somewhere(self, i64 task) noexcept nogil
    @cython.locals(step=i64)
    cdef i64 _task_on(self, i64 node, i64 position) noexcept nogil
    cdef inline i64 _degree(self, i64 task) noexcept nogil
    cdef inline i64 _edge(self, i64 task, i64 at) noexcept nogil
