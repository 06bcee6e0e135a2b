cimport cython
from libc.stdint cimport int64_t as i64

cdef double NEVER, MOST_DOUBLINGS


@cython.final
cdef class FairShareTree:
    cdef double half_life, origin, now, clock
    cdef i64 size, active_count, unranked, rank
    cdef i64[::1] parent, is_active, active, first_child
    cdef double[::1] shares, base, rate, shares_below, per_share
    cdef readonly i64[::1] running
    cdef readonly double[::1] factor

    cpdef i64 add(self, i64 parent, double shares)
    cpdef void activate(self, i64 assoc) noexcept nogil
    cpdef void advance(self, double now) noexcept nogil
    cpdef void charge(self, i64 assoc, double rate, i64 jobs) noexcept nogil
    cpdef void credit(self, i64 assoc, double rate, double start, double end)
    cdef double _clock_at(self, double time)
    cpdef double used(self, i64 assoc) noexcept nogil
    @cython.locals(users=i64, at=i64)
    cpdef void rank_fair_tree(self) noexcept nogil
    cpdef void rate_classically(self, double dampening) noexcept nogil
    @cython.locals(first=i64, at=i64)
    cdef void _rank_below(self, i64 parent, i64 users, bint tied) noexcept nogil
    @cython.locals(at=i64, part=double, own=double)
    cdef void _rate_below(self, i64 parent, double due, double charged, double dampening) noexcept nogil
    cdef bint _is_child(self, i64 at, i64 parent) noexcept nogil
    @cython.locals(at=i64, end=i64)
    cdef void _sort(self) noexcept nogil
    cdef bint _sorts_before(self, i64 one, i64 other) noexcept nogil
    cdef void _rescale(self, double scale) noexcept nogil
