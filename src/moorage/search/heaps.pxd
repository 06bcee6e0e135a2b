cimport cython
from libc.stdint cimport int64_t as i64

cdef double _NEVER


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
