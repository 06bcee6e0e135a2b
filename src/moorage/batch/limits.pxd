cimport cython
from libc.stdint cimport int64_t as i64

from moorage.batch.lanes cimport Lanes
from moorage.batch.machine cimport Machine

cdef i64 NONE
cdef double NEVER, LATEST, ROUNDING


@cython.final
cdef class LimitCounters:
    cdef Machine machine
    cdef Lanes lanes
    cdef public bint reserves
    cdef bint is_contended
    cdef i64 round, levels, size, stacks
    cdef readonly i64[::1] most, left, service_use, first
    cdef i64[::1] dim, level, seen, contended, widest, contenders, shadow_amount, spare, top, below
    cdef double[::1] shadow

    cpdef i64 add(self, i64 dim, i64 most, i64 level)
    cpdef i64 stack(self, i64 counter, i64 below)
    cpdef void charge_service(self, i64 counter, i64 amount)
    cpdef void charge(self, i64 lane, i64 jobs) noexcept nogil
    cpdef i64 exhausted(self, i64 lane) noexcept nogil
    @cython.locals(room=i64)
    cpdef i64 taken_by_services(self, i64 lane) noexcept nogil
    cdef void hold_lanes(self) noexcept nogil
    cdef inline void _check_alone(self, i64 lane) noexcept nogil
    @cython.locals(count=i64)
    cdef void _reserve_in_order(self) noexcept nogil
    cdef inline bint _contends(self, i64 lane) noexcept nogil
    cdef void _bid_for_reservation(self, i64 lane, i64 level) noexcept nogil
    cdef void _set_deadline(self, i64 lane, i64 level) noexcept nogil
    cdef double _deadline(self, i64 counter, i64 lane) noexcept nogil
    @cython.locals(left=i64, time=double)
    cdef void _find_shadow(self, i64 counter, i64 wanted) noexcept nogil
    cdef void _hold(self, i64 lane, i64 counter, double deadline) noexcept nogil
    cdef inline bint _is_under(self, i64 counter, i64 lane) noexcept nogil
    cdef inline bint _has_room(self, i64 counter, i64 demand) noexcept nogil
    cdef inline i64 _demand(self, i64 counter, i64 lane) noexcept nogil
