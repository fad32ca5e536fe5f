"""What autograd and torch's tracers must know of work that they cannot see.

A `source` here is what a Buffer keeps of the tensor that it came from: that tensor, or an Alias.
"""

cimport cython
from cpython.object cimport PyObject

import torch
import torch.utils._python_dispatch
from torch.autograd import forward_ad

from interop.frameworks.accessors cimport ask_member, get_member, member
from interop.frameworks.torch_fields cimport bump_if_plain, has_no_tracer

from interop.errors import ReadOnlyError

cdef PyObject* requires_grad = member(torch.Tensor, "requires_grad")
cdef PyObject* detach = member(torch.Tensor, "detach")
cdef object plain_type = torch.Tensor
cdef bint bumps_lists = torch.__version__ >= (2, 5)
cdef dict forward_state = vars(forward_ad), dispatch_state = vars(torch.utils._python_dispatch)
# These are private, but torch's own Python calls them all, in every version from 2.4 on.
cdef object is_jit_tracing = torch._C._is_tracing
cdef object count_dispatch_modes = torch._C._len_torch_dispatch_stack
cdef object increment_version = torch._C._increment_version
cdef object in_transform = torch._C._are_functorch_transforms_active


# A dispatch mode is off while it handles an operator, so a custom operator may use us.
cdef bint is_traced() except -1:
    if not has_no_tracer() and (is_jit_tracing() or count_dispatch_modes()):
        return True
    if dispatch_state.get("_is_in_torch_dispatch_mode") is False:
        return False
    key = torch._C.DispatchKey.PreDispatch  # The modes of torch.export are on a stack of their own.
    return (torch._C._dispatch_tls_is_dispatch_key_included(key)
            and not torch._C._dispatch_tls_is_dispatch_key_excluded(key))


cdef bint in_dual_level() except -1:
    return forward_state.get("_current_level") != -1


cdef bint has_tangent(object tensor) except -1:
    if not in_dual_level():
        return False
    with torch._C._DisableFuncTorch():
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
    alias.tensor, alias.requires_grad = detached(source), ask_member(requires_grad, source)
    return alias


cdef object detached(object tensor):
    if type(tensor) is plain_type and not in_transform():
        return get_member(detach, tensor)
    # A transform would wrap the alias, and a subclass might copy its attributes to it.
    with torch._C._DisableFuncTorch(), torch._C.DisableTorchFunctionSubclass():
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
    if type(source) is plain_type and bump_if_plain(source):
        return 0
    if type(source) is not list:
        source = [source]
    tensors = [(<Alias>one).tensor if type(one) is Alias else one for one in <list>source]
    if bumps_lists:
        increment_version(tensors)
    else:
        for tensor in tensors:
            if not tensor.is_inference():
                torch.autograd.graph.increment_version(tensor)
    return 0
