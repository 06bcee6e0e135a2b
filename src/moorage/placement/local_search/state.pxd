cimport cython
from libc.stdint cimport int64_t as i64

from moorage.placement.local_search.constraint_counts cimport ConstraintCounts
from moorage.placement.local_search.node_loads cimport Loads
from moorage.search.tables cimport Pool, Rows, Tally

cdef int _NOWHERE, _NOBODY


@cython.final
cdef class State:
    cdef readonly ConstraintCounts census
    cdef readonly Loads loads
    cdef readonly int new, movable
    cdef readonly int[::1] pardoned
    cdef readonly double regret
    cdef int containers, _booking
    cdef i64 effort, _broken
    cdef int[::1] home, head, after, _before, _first, _bound, _local, _capped, _crowd, welcome
    cdef int[::1] _fleeting
    cdef unsigned long long[::1] _rule_bits, _watcher_bits
    cdef double[::1] weight, given, toll
    cdef Rows bindings, _rule_bindings, _watching
    cdef Tally _binding_of, _pardons
    cdef Pool suspects, unhappy, displaced

    @cython.locals(container=int, kind=int, node=int, binding=int, extent=i64)
    cdef _seat_standing(self, encoding)
    cpdef i64 faults(self) noexcept nogil
    cpdef pardon(self, int container, bint granted)
    cpdef resize(self, int node, int resource, i64 change)
    cpdef assign(self, const int[::1] nodes)
    cpdef void move(self, int container, int node) noexcept nogil
    cdef inline bint may_concern(self, int kind, int other) noexcept nogil
    cdef i64 breach(self, int container, int binding) noexcept nogil
    cdef inline i64 _unpardoned(self, int container, int binding, int node, i64 extent) noexcept nogil
    cdef double rule_price(self, int container, int node) noexcept nogil
    @cython.locals(binding=int)
    cdef double _price_to_residents(self, int rule, int guest, int host) noexcept nogil
    cdef double _price_to_subjects(self, int rule, int guest, int host, bint everywhere) noexcept nogil
    cdef double _price_to_crowds(self, int binding, int guest, int host, bint everywhere) noexcept nogil
    @cython.locals(change=i64)
    cdef double _price_to_crowd(self, int binding, int node, int guest, int host) noexcept nogil
    @cython.locals(extent=i64, change=i64)
    cdef double _price_to(self, int subject, int binding, int guest, int host) noexcept nogil
    cdef double _charge(self, int binding, int subject, i64 change) noexcept nogil
    cdef void _book(self, int binding, int subject, i64 change) noexcept nogil
    cdef void _settle(self, int container, int node, int sign) noexcept nogil
    cdef void _link(self, int container, int node) noexcept nogil
    cdef void _unlink(self, int container, int node) noexcept nogil
