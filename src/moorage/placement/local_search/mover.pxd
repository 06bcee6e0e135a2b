cimport cython
from libc.stdint cimport int64_t as i64

from moorage.placement.local_search.constraint_counts cimport ConstraintCounts
from moorage.placement.local_search.node_loads cimport Loads
from moorage.placement.local_search.state cimport State
from moorage.search.rng cimport Rng
from moorage.search.tables cimport Rows

cdef int _NOWHERE, _NOBODY, _ANYWHERE
cdef int _SAMPLE, _LOOKS, _SIEVE, _GUIDED_SAMPLE, _SIDEWAYS_ODDS, _UPHILL_ODDS
cdef double _AVERSION, _TOLERABLE, _ROUNDING


@cython.final
cdef class Mover:
    cdef bint exploring, _reckless
    cdef State _state
    cdef ConstraintCounts _census
    cdef Loads _loads
    cdef Rows _holders, _havens
    cdef Rng _chance
    cdef int[::1] _open, is_open, _haven, _haven_cursor
    cdef unsigned char[::1] _in_haven
    cdef int _opened, _cursor, _lifted, _source, _goal, _partner
    cdef double _relief, _price

    cpdef confine(self, const int[::1] nodes)
    @cython.locals(sample=int, emptier=bint, beaten=bint)
    cdef void seat(self, int container, int crowd) noexcept nogil
    @cython.locals(sample=int, ahead=int, roomy=bint)
    cdef bint send_away(self, int container, int lacking) noexcept nogil
    cdef bint send_near(self, int container, int counter, int anchor) noexcept nogil
    cdef bint send_home(self, int container) noexcept nogil
    cdef void _lift(self, int container) noexcept nogil
    cdef double _highest_price(self) noexcept nogil
    cdef bint _drop(self) noexcept nogil
    @cython.locals(hope=double, beside_stranger=double, at_best=double)
    cdef void _consider(self, int node) noexcept nogil
    cdef double _trade_price(self, int node, int other) noexcept nogil
    cdef void _consider_swap(self, int node, int partner, double price) noexcept nogil
    cdef void _offer(self, int node, int partner, double price) noexcept nogil
    @cython.locals(haven=i64)
    cdef inline bint _is_barred(self, int container, int node) noexcept nogil
    cdef int _next_for(self, int kind) noexcept nogil
    @cython.locals(at=int, other=int, node=int)
    cdef int _next_in(self, int haven) noexcept nogil
    cdef int _next_node(self) noexcept nogil
    cdef int _draw(self, Rows rows, int row) noexcept nogil
