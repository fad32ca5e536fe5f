"""The loop over many plain containers, which in Python would be most of a small batch's time."""


def split_plain(list containers not None, keys):
    """For each key, what each container has under it.

    None unless all are dicts, lists or tuples, of no subclass, with just those keys.
    """
    cdef Py_ssize_t count = len(keys)
    for container in containers:
        cls = type(container)
        if not (cls is dict or cls is list or cls is tuple) or len(container) != count:
            return None
    try:
        return [[(<dict>container)[key] if type(container) is dict else container[key]
                 for container in containers] for key in keys]
    except (LookupError, TypeError):
        return None
