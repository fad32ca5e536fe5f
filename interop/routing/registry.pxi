# The table that finds a framework's adapter, by its name or by one of its tensors.

from collections.abc import Mapping

_PROTOCOL_NAMES = (
    "__dlpack__", "__array__", "__array_interface__", "__cuda_array_interface__", "todense")
# Given a tuple in place, Cython ignores an error from `isinstance`, such as a Ctrl-C in an ABC.
cdef tuple _CONTAINERS = (list, tuple, Mapping)
cdef frozenset _PLAIN_TYPES = frozenset([dict, list, tuple, int, float, bool, str, type(None)])

cdef dict loaders = {}      # name -> function that imports the adapter
cdef dict packages = {}     # top-level package -> name
cdef dict loaded = {}       # name -> Framework
cdef dict by_type = {}      # type -> Framework or None
cdef set only_sources = set()
cdef list protocols = []
cdef tuple container_types = ()
cdef object last_type = None
cdef Framework last_framework = None


@cython.internal
cdef class Tensors(Framework):
    cpdef Tensor read(self, object obj, object stream):
        return live(obj)


@cython.internal
cdef class Capsules(Framework):
    cpdef Tensor read(self, object obj, object stream):
        return peek_capsule(obj, stream)


tensors = Tensors("interop", dtypes=None, strides="any", readonly="honoured", devices=_DEVICES)
producers = DLPACK_PRODUCERS = Framework("a DLPack producer")
cdef Framework capsules = Capsules("a capsule")
loaded["interop"] = tensors


def declare_framework(str name, top_level_packages, load, bint is_target=True):
    """`load()` gives the adapter. It is called when `name` is a target, or one of these packages
    turns up among an object's classes, so that no framework is imported before it is needed."""
    global last_type
    if name in loaders or name in loaded:
        raise ArgumentError(f"a framework named {name!r} is registered already")
    loaders[name] = load
    if not is_target:
        only_sources.add(name)
    for package in top_level_packages:
        packages.setdefault(package, []).insert(0, name)
    by_type.clear()
    last_type = None


def declare_container(cls):
    """Instances of `cls` are no tensors, whatever they derive from or speak."""
    global container_types, last_type
    container_types += (cls,)
    by_type.clear()
    last_type = None


def declare_protocol(Framework protocol):
    """Objects of no known framework are offered to the protocols, in this order."""
    protocols.append(protocol)


cdef Framework adapter(str name):
    found = loaded.get(name)
    if found is None:
        try:
            found = loaded.setdefault(name, loaders[name]())
        except MissingFrameworkError:
            raise
        except ImportError as error:
            raise MissingFrameworkError(f"{name} cannot be imported: {error}") from error
    return found


cpdef Framework target_named(object name):
    cdef Framework target = loaded.get(name) if type(name) is str else None
    if target is None and isinstance(name, str) and name in loaders and name not in only_sources:
        target = adapter(str(name))
    if target is None or not target.accepts.dtypes:
        raise ArgumentError(f"cannot convert to {name!r}; the targets are 'numpy', 'cupy', "
                            "'torch', 'jax', 'tensorflow', 'pyarrow', 'pyarrow.Array', "
                            "'onnxruntime', 'interop' and any that register_framework has added")
    return target


cpdef Framework framework_of(object obj):
    """The adapter that reads `obj`, or None if it is no tensor."""
    global last_type, last_framework
    cdef Framework protocol
    if type(obj) is last_type:
        return last_framework
    found = by_type.get(type(obj), False)
    if found is False:
        found = find_by_type(obj)
        if len(by_type) >= 1024:  # Classes made at run time must not pile up here.
            by_type.clear()
        by_type[type(obj)] = found
    if found is not None:
        last_framework, last_type = <Framework>found, type(obj)
        return <Framework>found
    if type(obj) in _PLAIN_TYPES or isinstance(obj, container_types):
        return None
    # An attribute dict answers for any name, so a container speaks only what its class does.
    if isinstance(obj, _CONTAINERS) and not any(
            [hasattr(type(obj), name) for name in _PROTOCOL_NAMES]):
        return None
    for protocol in protocols:
        if protocol.recognises(obj):
            return protocol
    return None


cdef Framework find_by_type(object obj):
    if type(obj) is Tensor:
        return tensors
    if PyCapsule_CheckExact(obj):
        return capsules
    if isinstance(obj, container_types):
        return None
    for cls in type(obj).__mro__:
        for name in packages.get(str(cls.__module__).partition(".")[0], ()):
            if issubclass(type(obj), adapter(name).types):
                return adapter(name)
    return None


cdef Framework source_for(object obj):
    cdef Framework source = framework_of(obj)
    if source is None:
        raise ArgumentTypeError(
            f"{a_type(obj)} is not a tensor: it has no DLPack, array interface, __array__ or "
            "buffer protocol. Make an array of it first")
    return source
