cimport cython
from libc.stdint cimport int64_t as i64

cdef double _NEVER


@cython.final
cdef class Heap:
    cdef double[::1] time
    cdef i64[::1] item
    cdef i64 size

    cdef double earliest(self) noexcept nogil
    @cython.locals(at=i64)
    cdef void push(self, i64 item, double time) noexcept nogil
    @cython.locals(at=i64, child=i64)
    cdef i64 pop(self) noexcept nogil
    cdef i64 _fill(self, i64 source, i64 hole) noexcept nogil


@cython.final
cdef class Heaps:
    cdef readonly i64[::1] top
    cdef double[::1] _key
    cdef i64[::1] _left, _right

    cpdef double least(self, i64 heap) noexcept nogil
    cpdef void push(self, i64 heap, i64 item, double key) noexcept nogil
    cpdef i64 pop(self, i64 heap) noexcept nogil
    cpdef void clear(self, i64 heap) noexcept nogil
    cdef inline bint _precedes(self, i64 one, i64 other) noexcept nogil
    cdef inline i64 _meld(self, i64 one, i64 other) noexcept nogil
