# What autograd and torch's tracers must know of work that they cannot see.
#
# A `source` here is what a Buffer keeps of the tensor that it came from: that tensor, or an Alias.

import torch
from torch.autograd import forward_ad

from interop import probes
from interop.frameworks.torch import fallbacks

cdef PyObject* get_requires_grad = member(torch.Tensor, "requires_grad")
cdef PyObject* detach = member(torch.Tensor, "detach")
cdef object tensor_class = torch.Tensor, increment_version = torch.autograd.graph.increment_version
cdef bint bumps_lists = torch.__version__ >= (2, 5)

# Each of these is None if its probe found nothing.
cdef object is_jit_tracing, count_modes, mode_flag = probes.MODE_FLAG, has_export_mode
cdef object level_name, in_transform, outside_transforms
cdef dict mode_state, forward_state
is_jit_tracing, count_modes, mode_state, has_export_mode = probes.torch_tracers() or (None,) * 4
forward_state, level_name = probes.torch_dual_level() or (None, None)
in_transform, outside_transforms = probes.torch_transforms() or (None, None)


# A dispatch mode is off while it handles an operator, so a custom operator may use us.
cdef bint is_traced() except -1:
    if is_jit_tracing is None:
        return fallbacks.is_traced()
    if is_jit_tracing():
        return True
    return mode_state.get(mode_flag) is not False and (count_modes() or has_export_mode())


cdef bint may_have_tangents() except -1:
    return forward_state is None or forward_state.get(level_name) != -1


cdef bint has_tangent(object tensor) except -1:
    if not may_have_tangents():
        return False
    if outside_transforms is None:
        return forward_ad.unpack_dual(tensor).tangent is not None
    with outside_transforms():
        return forward_ad.unpack_dual(tensor).tangent is not None


@cython.final
@cython.internal
cdef class Alias:
    """Shares a tensor's version counter, but keeps neither that tensor nor its graph alive."""

    cdef object tensor
    cdef bint requires_grad

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)


cdef object alias_of(object source):
    if type(source) is Alias or has_tangent(source):  # Only the tensor itself knows its tangent.
        return source
    cdef Alias alias = Alias.__new__(Alias)
    alias.tensor, alias.requires_grad = detached(source), ask_member(get_requires_grad, source)
    return alias


cdef object detached(object tensor):
    if in_transform is None:
        return fallbacks.detached(tensor)
    if type(tensor) is tensor_class and not in_transform():
        return get_member(detach, tensor)
    # A transform would wrap the alias, and a subclass might copy its attributes to it.
    with outside_transforms(), torch.DisableTorchFunctionSubclass():
        return get_member(detach, tensor)


cdef int check_writable(object source) except -1:
    if (<Alias>source).requires_grad if type(source) is Alias else source.requires_grad:
        if torch.is_grad_enabled():
            raise ReadOnlyError("the destination is, or views, a tensor that requires grad; write "
                                "under torch.no_grad(), or into that tensor's .detach()")
    if type(source) is not Alias and has_tangent(source):
        raise ReadOnlyError("the destination has a forward-mode tangent, which a write would leave "
                            "out of date; use its .copy_()")
    return 0


cdef int bump_version(object source) except -1:
    cdef list sources = source if type(source) is list else [source]
    tensors = [(<Alias>one).tensor if type(one) is Alias else one for one in sources]
    if bumps_lists:
        increment_version(tensors[0] if len(tensors) == 1 else tensors)
    else:
        for tensor in tensors:
            if not tensor.is_inference():
                increment_version(tensor)
    return 0
