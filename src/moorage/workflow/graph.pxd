cimport cython
from libc.stdint cimport int64_t as i64

from moorage.network.routes cimport Routes
from moorage.search.heaps cimport Heaps

cdef double _NEVER, _ROUNDING


@cython.final
cdef class Graph:
    cdef readonly i64 tasks, edges, nodes, dims, begun, first_pending
    cdef readonly bint exclusive, uniform
    cdef readonly double now
    cdef readonly Routes routes
    cdef readonly i64[::1] parent, child, first_in, first_out, out, topological, kind, home
    cdef readonly i64[:, ::1] demand, capacity
    cdef readonly double[::1] size, mean_delay, runtime, speed, release
    cdef readonly double[:, ::1] given

    cpdef double seconds(self, i64 task, i64 node) noexcept nogil
    cpdef double delay(self, i64 edge, i64 source, i64 target) noexcept nogil
    @cython.locals(level=double[::1], task=i64, edge=i64, delay=double)
    cpdef object bottom_levels(self, double[::1] seconds, double latency, double per_byte)
    @cython.locals(head=double[::1], parents=Heaps, task=i64, edge=i64, start=double, first=double, end=double)
    cpdef object heads(self, double[::1] seconds, double[::1] local, double[::1] gather, double latency, double per_byte)
    @cython.locals(best=double, first=double, work=double)
    cdef double _joined(self, Heaps parents, double[::1] head, double[::1] local) noexcept nogil
    @cython.locals(missing=i64[::1], known=i64, task=i64)
    cdef void _sort(self)


@cython.final
cdef class Candidate:
    cdef readonly i64 tasks
    cdef public bint eager
    cdef public double value, mean_term
    cdef readonly i64[::1] order, node
    cdef readonly double[::1] start, end

    cpdef void take(self, Candidate other) noexcept nogil
    cpdef bint beats(self, Candidate other) noexcept nogil
    @cython.locals(width=i64, middle=i64)
    cpdef void sort(self, i64[::1] spare) noexcept nogil
    @cython.locals(left=i64, right=i64)
    cdef inline void _merge(self, i64 first, i64 middle, i64 last, i64[::1] spare) noexcept nogil
