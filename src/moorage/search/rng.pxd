cimport cython
from libc.stdint cimport uint64_t as u64

cdef u64 _MASK


@cython.final
cdef class Rng:
    cdef u64 _bits

    cpdef int below(self, int bound) noexcept nogil
