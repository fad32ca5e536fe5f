from interop.routing.framework cimport Framework

cdef tuple NUMBER_TYPES, TEXT_TYPES

cdef bint are_all(list values, tuple types) except -1
cdef Framework adapter_for(object value)
