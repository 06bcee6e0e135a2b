cimport cython
from libc.stdint cimport int64_t as i64

from moorage.network.routes cimport Routes, Streams
from moorage.search.heaps cimport Heaps

cdef double _NEVER


@cython.final
cdef class Traffic:
    cdef readonly double now
    cdef readonly double[::1] began
    cdef readonly Streams streams
    cdef Routes _routes
    cdef Heaps _queues, _arrivals
    cdef bint _one_port, _shared, _stale
    cdef double _counted, _next_drain
    cdef double[::1] _length, _served, _drains, _sends_until, _receives_until

    cpdef void restart(self, double now) noexcept nogil
    cpdef void send(self, i64 flow, i64 source, i64 target, double size, double turn) noexcept nogil
    cpdef double advance(self, double limit) noexcept nogil
    cpdef i64 arrival(self) noexcept nogil
    cdef void _grant_ports(self) noexcept nogil
    @cython.locals(chosen=i64, turn=double)
    cdef i64 _first_with_free_ports(self) noexcept nogil
    cdef void _count_bytes(self) noexcept nogil
    cdef void _share(self) noexcept nogil
    cdef void _drain(self) noexcept nogil
