cimport cython
from libc.stdint cimport int64_t as i64

from moorage.search.tables cimport Rows, Tally

cdef int _NOWHERE, _NONE, _NODE_SCOPE, _SKETCH
cdef i64 _IMPOSSIBLE


@cython.final
cdef class ConstraintCounts:
    cdef int nodes
    cdef readonly int[::1] kind, node
    cdef int[::1] multiplicity, first_set, skew, _outside, _min_count, _is_up
    cdef int[::1] scope, first_option, first_term, counter, least, most, itself, _sketch
    cdef Rows counters, members, sets
    cdef Tally _holders, _histogram

    cdef void enter(self, int replica, int node) noexcept nogil
    cdef void leave(self, int replica) noexcept nogil
    cdef int sets_row(self, int counter, int node) noexcept nogil
    cdef bint together(self, int counter, int node, int other) noexcept nogil
    @cython.locals(counted=bint, visited=bint, fullest=int, present=int)
    cdef int holders(self, int counter, int node, int candidate, int host) noexcept nogil
    cdef bint may_hold(self, int counter, int node) noexcept nogil
    @cython.locals(nearest=i64, missed=i64)
    cdef i64 extent(self, int rule, int node, int candidate, int host) noexcept nogil
    @cython.locals(others=i64, min_count=i64, most=i64)
    cdef inline i64 distance(self, int term, int node, int candidate, int host) noexcept nogil
    cdef bint raises_min(self, int rule, int candidate, int host) noexcept nogil
    @cython.locals(others=int)
    cdef bint affects(self, int rule, int candidate, int host) noexcept nogil
    cdef bint reaches(self, int rule, int node, int host) noexcept nogil
    @cython.locals(emptiest=int)
    cdef bint _raises_min(self, int counter, int candidate, int host) noexcept nogil
    cdef void _update_min_count(self, int counter, int count, int change) noexcept nogil
    cdef inline bint _counts_kind(self, int counter, int kind) noexcept nogil
    @cython.locals(index=int)
    cdef void _count(self, int kind, int node, int change) noexcept nogil
