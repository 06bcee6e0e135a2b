cimport cython
from libc.stdint cimport int64_t as i64

from moorage.batch.room cimport Shapes


@cython.final
cdef class Ceilings:
    cdef Shapes shapes
    cdef i64 size, stacks
    cdef i64[::1] most_jobs, jobs, top, below
    cdef i64[:, ::1] left

    cpdef i64 add(self, i64 jobs, object amounts)
    cpdef i64 stack(self, i64 ceiling, i64 below)
    cpdef i64 in_the_way(self, i64 stack, i64 shape) noexcept nogil
    cdef void charge(self, i64 stack, i64 shape, i64 jobs) noexcept nogil
    cdef bint _has_room(self, i64 ceiling, i64 shape) noexcept nogil
    cdef i64 _total(self, i64 shape, i64 dim) noexcept nogil
