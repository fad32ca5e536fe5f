# Which leaves of a batch's items count as tensors: those of a framework, and Python's numbers.

import numpy as np

cdef tuple NUMBER_TYPES, TEXT_TYPES


NUMBER_TYPES = (int, float, complex, np.number, np.bool_)
TEXT_TYPES = (str, bytes)


def is_plain_list(node):
    """Whether it is a list, perhaps nested or empty, that starts with only numbers or only text."""
    row = first_row(node)
    return row is not None and (are_all(row, NUMBER_TYPES) or are_all(row, TEXT_TYPES))


cdef list first_row(object node):
    if type(node) is not list:
        return None
    for _ in range(MAX_AXES):
        if not node or type(node[0]) is not list:
            break
        node = node[0]
    return node


cdef bint are_all(list values, tuple types) except -1:
    for value in values:
        if not isinstance(value, types):
            return False
    return True


def holds_numbers(list column not None):
    """Whether leaves make a tensor: one is a tensor or has numbers, or all are empty lists."""
    cdef list row
    cdef bint all_empty = True
    for value in column:
        row = first_row(value)
        if type(value) is str:
            all_empty = False
        elif row is None or row:
            all_empty = False
            if isinstance(row[0] if row else value, NUMBER_TYPES) or adapter_for(value) is not None:
                return True
    return all_empty


# As inside a tree, where bytes are more often a name or an encoded file than a tensor.
cdef Framework adapter_for(object value):
    if value is None or isinstance(value, (str, bytes, type)):
        return None
    cdef Framework framework = framework_of(value)
    return framework if framework is not None and framework.is_leaf(value) else None
