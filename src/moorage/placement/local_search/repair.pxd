cimport cython
from libc.stdint cimport int64_t as i64

from moorage.placement.local_search.constraint_counts cimport ConstraintCounts
from moorage.placement.local_search.node_loads cimport Loads
from moorage.placement.local_search.mover cimport Mover
from moorage.placement.local_search.state cimport State
from moorage.search.rng cimport Rng
from moorage.search.tables cimport Rows

cdef int _NOWHERE, _NOBODY, _STEP, _SLICE, _RECALL_ODDS, _TOURNAMENT
cdef double _ROUNDING


@cython.final
cdef class Repair:
    cdef readonly State state
    cdef readonly Mover mover
    cdef readonly int[::1] blame, best
    cdef readonly bint found, content, finished
    cdef readonly double least_cost
    cdef public int most_moves
    cdef Loads _loads
    cdef int[::1] _movable_holders
    cdef ConstraintCounts _census
    cdef Rng _chance
    cdef Rows _holders
    cdef const int[::1] _queue
    cdef readonly int seated
    cdef i64 _patience, _idle, _fewest
    cdef bint _polishing, _tidying
    cdef double _heaviest, _per_regret, _per_move, _floor

    cpdef double cost(self) noexcept nogil
    cpdef reweigh(self, double hard, double soft, double toll, bint exploring)
    @cython.locals(taken=i64, until=i64)
    cpdef i64 run(self, i64 steps)
    cpdef int culprit(self)
    cdef double _stake(self, int binding) noexcept nogil
    @cython.locals(faults=i64, excess=int)
    cdef void _step(self) noexcept nogil
    cdef double _noise(self) noexcept nogil
    cdef void _recall(self) noexcept nogil
    @cython.locals(untidy=bint)
    cdef void _polish(self) noexcept nogil
    @cython.locals(dearest=double, container=int)
    cdef void _tidy(self) noexcept nogil
    @cython.locals(faults=i64)
    cdef void _review(self) noexcept nogil
    cdef void _relieve(self, int node) noexcept nogil
    cdef bint _console(self) noexcept nogil
    @cython.locals(too_few=bint, anywhere=bint, paid=bint)
    cdef void _mend(self, int subject, int binding) noexcept nogil
    @cython.locals(resource=int)
    cdef int _draw_shortage(self, int node) noexcept nogil
    cdef int _draw_suspect(self) noexcept nogil
    cdef int _draw_overdrawer(self, int node) noexcept nogil
    cdef int _draw_broken(self, int subject, bint hard) noexcept nogil
    cdef int _draw_term(self, int binding, int node) noexcept nogil
    cdef int _draw_holder(self, int counter, int near) noexcept nogil
