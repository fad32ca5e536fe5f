# The table of Tensor methods that later layers provide. Each fills its part when imported.

cdef object load_serializer = None, loaded_serializer = None


def declare_serializer(load):
    """`load()` gives what pickles and copies a Tensor. It is called at first use."""
    global load_serializer
    load_serializer = load


cdef object serializer():
    global loaded_serializer
    if loaded_serializer is None:
        loaded_serializer = load_serializer()
    return loaded_serializer
