cimport cython
from libc.stdint cimport int64_t as i64

from moorage.batch.limits cimport LimitCounters
from moorage.batch.lanes cimport Lanes
from moorage.batch.fairshare cimport FairShareTree

cdef i64 NONE
cdef double NEVER, GRAIN


@cython.final
cdef class PriorityOrder:
    cdef readonly Lanes lanes
    cdef readonly FairShareTree usage
    cdef readonly LimitCounters counters
    cdef public double slope, starvation, max_age, fair_share, first_job, period, dampening
    cdef public bint is_dynamic
    cdef double next_period
    cdef readonly i64[::1] assoc
    cdef i64[::1] older, newer
    cdef double[::1] rate, arrival, static_points
    cdef i64 newest, next_to_starve, next_to_cap

    cpdef i64 add_lane(self, i64 shape, i64 assoc, i64 stack, double rate)
    cpdef void assign_lane(self, i64 first, i64 shape, i64 assoc, i64 stack, double rate)
    cpdef void add(self, i64 job, i64 lane, i64 priority, double static_points, i64 ticket, double now) noexcept nogil
    cpdef void remove(self, i64 job) noexcept nogil
    cpdef void set_priority(self, i64 job, i64 priority)
    cpdef void adopt(self, i64 job, i64 lane, double now)
    cdef void charge(self, i64 job, i64 jobs, double now) noexcept nogil
    cdef void refresh(self, double now) noexcept nogil
    @cython.locals(offset=double)
    cdef void _refresh_lane(self, i64 lane, double now) noexcept nogil
    cdef void _update_fair_share(self, double now) noexcept nogil
    @cython.locals(used=double, shares=double, due=double)
    cdef void _share_among_the_waiting(self) noexcept nogil
    cdef bint _has_waited(self, i64 job, double seconds, double now) noexcept nogil
    cdef void _cap_age(self, i64 job) noexcept nogil
    cdef void _starve(self, i64 job) noexcept nogil
    cdef void _link(self, i64 job) noexcept nogil
    cdef void _unlink(self, i64 job) noexcept nogil
