cimport cython
from libc.stdint cimport int64_t as i64

from moorage.search.rng cimport Rng
from moorage.workflow.neighborhood cimport Neighborhood
from moorage.workflow.graph cimport Candidate, Graph
from moorage.workflow.list_scheduler cimport ListScheduler
from moorage.workflow.evaluator cimport Evaluator

cdef double _NEVER, _MARGIN, _TRAFFIC, _OTHERS
cdef int _DRAWS, _INSTANTS


@cython.final
cdef class Annealer:
    cdef readonly Candidate best
    cdef readonly i64 trials
    cdef Graph _graph
    cdef Candidate _current, _trial
    cdef ListScheduler _builder
    cdef Evaluator _evaluator
    cdef Neighborhood _neighborhood
    cdef Rng _rng
    cdef bint _contended, _summed, _by_last_end
    cdef double _energy, _traffic, _per_byte_at_port
    cdef i64 _effort, _worst
    cdef i64[::1] _owner, _last
    cdef double[::1] _weight, _since, _ends, _exponentials, _tail, _reach, _work, _sent, _received

    cpdef i64 effort(self) noexcept nogil
    cpdef void adopt(self, Candidate candidate)
    @cython.locals(until=i64)
    cpdef void run(self, i64 effort, double temperature)
    @cython.locals(limit=double, deadline=double)
    cdef void _step(self, double temperature) noexcept nogil
    @cython.locals(least=double)
    cdef double _least_end(self) noexcept nogil
    @cython.locals(tail=double, delay=double)
    cdef inline double _tail_after(self, i64 task) noexcept nogil
    cdef bint _book(self, double deadline) noexcept nogil
    @cython.locals(seen=i64)
    cdef bint _simulate(self, double deadline) noexcept nogil
    @cython.locals(total=double, term=double, worst=double)
    cdef void _set_value(self) noexcept nogil
    @cython.locals(excess=double, aim=double)
    cdef double _penalty(self) noexcept nogil
    @cython.locals(workflow=i64)
    cdef void _accept(self) noexcept nogil
