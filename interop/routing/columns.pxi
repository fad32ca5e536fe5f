# The loop over many plain containers, which in Python would be most of a small batch's time.


def split_plain(list containers not None, keys):
    """For each key, what each container has under it.

    None unless all are dicts, lists or tuples, of no subclass, with just those keys.
    """
    cdef tuple wanted = tuple(keys)
    cdef list columns = [[] for _ in wanted]
    cdef PyObject* key = NULL
    cdef PyObject* child = NULL
    cdef Py_ssize_t k, position
    for container in containers:
        cls = type(container)
        if not (cls is dict or cls is list or cls is tuple) or len(container) != len(wanted):
            return None
        position = 0
        for k in range(len(wanted)):
            # Dicts that one piece of code made have the very same keys, in the same order.
            if cls is dict and PyDict_Next(container, &position, &key, &child) and (
                    key == <PyObject*>wanted[k]):
                (<list>columns[k]).append(<object>child)
                continue
            try:
                (<list>columns[k]).append(container[wanted[k]])
            except (LookupError, TypeError):
                return None
    return columns
