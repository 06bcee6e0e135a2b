cimport cython
from libc.stdint cimport int64_t as i64

from moorage.search.tables cimport Rows

cdef double _NEVER


@cython.final
cdef class Routes:
    cdef readonly i64 nodes, longest
    cdef readonly double[::1] capacity
    cdef i64 _sites
    cdef i64[::1] _site
    cdef Rows _contended
    cdef double[::1] _bandwidth, _latency

    cpdef double bandwidth(self, i64 source, i64 target) noexcept nogil
    cpdef double latency(self, i64 source, i64 target) noexcept nogil
    cpdef double seconds(self, i64 source, i64 target, double size) noexcept nogil
    cdef inline i64 _middle(self, i64 source, i64 target) noexcept nogil


@cython.final
cdef class Streams:
    cdef Routes _routes
    cdef readonly i64 size, effort
    cdef readonly i64[::1] active, source, target, flows
    cdef readonly double[::1] rate
    cdef i64[::1] _hops, _open, _crossing, _outbid
    cdef i64[:, ::1] _path
    cdef double[::1] _spare, _ceiling

    cpdef i64 between(self, i64 source, i64 target) noexcept nogil
    cpdef void close(self, i64 position) noexcept nogil
    cpdef void divide(self) noexcept nogil
    cdef inline void _extend(self, i64 stream, i64 leg) noexcept nogil
    @cython.locals(rate=double)
    cdef inline void _bid(self, i64 stream, i64 turn) noexcept nogil
    @cython.locals(limited=bint)
    cdef inline bint _settle(self, i64 stream, i64 turn) noexcept nogil
