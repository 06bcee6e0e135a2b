cimport cython
from libc cimport math  # so that math.sqrt is C's
from libc.stdint cimport int64_t as i64

from moorage.search.tables cimport Rows

cdef double _NEVER


@cython.final
cdef class StepTimer:
    cdef readonly i64[::1] order, pinned, pinned_to, pick
    cdef readonly double[::1] rate, seconds, price
    cdef readonly double dual_bound
    cdef double _work, _exchange
    cdef i64 _nodes, _sites, _size, _messages, _in_use
    cdef Rows _shared
    cdef i64[::1] _site, _first_choice, _open, _hops, _used, _crossing, _left
    cdef i64[:, ::1] _path
    cdef double[::1] _speed, _width, _latency, _capacity, _weight, _trial, _ceiling, _lag, _load

    @cython.locals(undecided=i64, message=i64, pair=i64, pin=i64)
    cpdef void route(self, i64 size) noexcept nogil
    @cython.locals(rising=i64, at=i64)
    cpdef double fair(self) noexcept nogil
    @cython.locals(best=double, _=i64)
    cpdef double optimal(self, i64 rounds, double tolerance, double cutoff) noexcept nogil
    @cython.locals(rank=i64)
    cdef inline i64 _target(self, i64 message) noexcept nogil
    cdef inline void _extend(self, i64 message, i64 leg) noexcept nogil
    @cython.locals(width=double, least=double, seconds=double)
    cdef i64 _widest(self, i64 message, i64 pair) noexcept nogil
    @cython.locals(rate=double)
    cdef inline void _bid(self, i64 message) noexcept nogil
    cdef inline double _offer(self, i64 channel) noexcept nogil
    @cython.locals(limited=bint)
    cdef inline bint _settle(self, i64 message) noexcept nogil
    cdef void _init_prices(self) noexcept nogil
    @cython.locals(cost=double, weights=double, rate=double, price=double)
    cdef double _solve_relaxation(self) noexcept nogil
    @cython.locals(fill=double)
    cdef double _make_feasible(self) noexcept nogil
    @cython.locals(rank=i64, excess=double, weight=double)
    cdef void _update_prices(self, double level) noexcept nogil
    @cython.locals(work=double, speeds=double, longest=double)
    cdef double _step(self, double[::1] rates) noexcept nogil
