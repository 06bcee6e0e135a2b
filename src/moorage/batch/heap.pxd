cimport cython
from libc.stdint cimport int64_t as i64

cdef double NEVER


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
