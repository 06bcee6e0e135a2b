cimport cython
from libc.stdint cimport int64_t as i64


@cython.final
cdef class Shapes:
    cdef readonly i64 nodes, dims, size
    cdef i64[:, ::1] demand
    cdef i64[::1] count, cores
    cdef public i64[::1] quota_set, has_constraints, quota_cell, allowed_start, allowed_end, partition
    cdef i64[::1] allowed
    cdef public i64 allowed_size
    cdef public object pick
    cdef public i64[:, ::1] quota_from

    cpdef i64 add(self, object demand, i64 count)
    cpdef void define(self, i64 shape, object demand, i64 count)
    @cython.locals(low=i64, high=i64, middle=i64)
    cdef bint allows(self, i64 shape, i64 node) noexcept nogil
    cdef bint is_plain(self, i64 shape) noexcept nogil


@cython.final
cdef class Claim:
    cdef i64 size
    cdef i64[::1] node, members

    cdef void add(self, i64 node, i64 members) noexcept nogil


@cython.final
cdef class FreeCapacity:
    cdef Shapes shapes
    cdef Claim trial
    cdef i64 size, cores
    cdef readonly i64[::1] cells

    cdef void copy(self, FreeCapacity other) noexcept nogil
    cdef void lower_to(self, FreeCapacity other) noexcept nogil
    cdef void charge(self, i64 shape, i64 node, i64 members) noexcept nogil
    cdef void charge_claim(self, i64 shape, Claim claim, i64 sign) noexcept nogil
    @cython.locals(fitting=i64, left=i64)
    cdef i64 max_count(self, i64 shape, i64 node, FreeCapacity keep) noexcept nogil
    cdef bint fits(self, i64 shape) except -1 nogil
    cdef bint admits(self, i64 shape) except -1 nogil
    @cython.locals(missing=i64, at=i64)
    cdef bint _has_room(self, i64 shape) noexcept nogil
    cdef int claim(self, i64 shape, FreeCapacity keep, Claim claim) except -1 nogil
    @cython.locals(missing=i64)
    cdef bint _try_claim(self, i64 shape, FreeCapacity keep, Claim claim) except -1 nogil
    cpdef void _claim_picked(self, i64 shape, Claim claim)
    @cython.locals(members=i64, at=i64)
    cdef i64 _gather(self, i64 shape, i64 missing, FreeCapacity keep, Claim claim) noexcept nogil
    cdef inline i64 _within_quotas(self, i64 shape, i64 node, i64 members) noexcept nogil
    cdef void count_cores(self) noexcept nogil
