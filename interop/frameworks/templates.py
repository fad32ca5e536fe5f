"""What a tensor that may have no values says of the one that is to take its place."""

import sys
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any, NamedTuple

from interop.core.native import Device, DType
from interop.frameworks import random_state
from interop.routing.native import Framework


class Form(NamedTuple):
    """`to`, `dtype` and `device` are arguments for `convert`, whose result `finish` completes."""

    to: str
    dtype: DType
    shape: tuple[int, ...]
    device: Any
    is_abstract: bool = False
    tie: Hashable | None = None  # Equal for two names of one variable.
    finish: Callable[[Any], Any] = lambda result: result
    is_placed: bool = True  # Whether the template named the device.
    default_device: Device | None = None  # Where it goes with no `device`, if not to the host.


def described_form(value: Any, framework: Framework | None, device: object) -> Form | None:
    """The form of one of JAX's or torch's tensors. One that is nowhere yet goes to `device`."""
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
    if jax and isinstance(value, jax.ShapeDtypeStruct | jax.Array):
        return _jax_form(jax, value, device)
    if torch and framework and isinstance(value, torch.Tensor):
        return _torch_form(torch, value, framework.device_of(value), device)
    return None


def has_no_memory(value: Any) -> bool:
    """Whether it is abstract, or an array of JAX's keys, whose words cannot be reached."""
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        return bool(value.is_meta)
    return isinstance(value, getattr(jax, "ShapeDtypeStruct", ())) or random_state.is_key(value)


def _jax_form(jax: Any, value: Any, device: object) -> Form:
    if random_state.is_key(value):
        words = _jax_form(jax, random_state.key_data(value), device)
        algorithm = random_state.key_algorithm(value)
        return words._replace(finish=lambda x: random_state.as_keys(words.finish(x), algorithm))
    is_array = isinstance(value, jax.Array)
    sharding = value.sharding if not is_array or value.committed else None
    if isinstance(getattr(sharding, "mesh", None), jax.sharding.AbstractMesh):
        sharding = _on_current_mesh(jax, sharding)
    form = Form(
        "jax",
        DType(value.dtype),
        tuple(value.shape),
        sharding or (None if is_array else device),
        is_abstract=not is_array or value.is_deleted(),
        finish=partial(_as_weak, jax) if value.weak_type else lambda result: result,
        is_placed=is_array or sharding is not None,
    )
    default = jax.config.jax_default_device
    if default is None or isinstance(default, str):
        default = jax.local_devices(backend=default)[0]
    if form.device is None and default.platform != "cpu":
        return form._replace(default_device=Device(default))
    return form


def _on_current_mesh(jax: Any, sharding: Any) -> Any:
    """`eval_shape` names a mesh's axes, and not its devices."""
    if sharding.mesh.empty:
        return None
    mesh = jax.sharding.get_mesh() if hasattr(jax.sharding, "get_mesh") else sharding.mesh
    is_same = mesh.shape == sharding.mesh.shape
    return jax.sharding.NamedSharding(mesh, sharding.spec) if is_same else sharding


def _as_weak(jax: Any, array: Any) -> Any:
    """A weak type decides how it promotes. `full_like` is the one public call that gives it."""
    zero = jax.numpy.asarray(array.dtype.type(0).item())
    if zero.dtype != array.dtype:  # No Python number has this type.
        return array
    weak = jax.numpy.vectorize(partial(jax.lax.full_like, zero))(array)
    return jax.device_put(weak, array.sharding) if array.committed else weak


def _torch_form(torch: Any, value: Any, own_device: object, device: object) -> Form:
    dtype, shape = DType(value.dtype), tuple(value.shape)
    if dtype.name == "float4_e2m1fn":  # torch counts pairs.
        shape = (*shape[:-1], 2 * shape[-1])
    is_sharded = isinstance(own_device, tuple)
    local = value.to_local() if is_sharded else value
    is_placed = is_sharded or not value.is_meta
    tie = None
    if local.layout == torch.strided:  # A meta tensor has no address, but it has a storage.
        tie = local.untyped_storage(), local.storage_offset(), local.stride(), shape, dtype

    def finish(result: Any) -> Any:
        if isinstance(value, torch.nn.Parameter):
            return torch.nn.Parameter(result, value.requires_grad)
        return result.requires_grad_() if value.requires_grad else result

    place = own_device if is_placed else device
    return Form("torch", dtype, shape, place, local.is_meta, tie, finish, is_placed)


def as_one_variable(tensor: Any) -> Any:
    """For a tensor with several names. `load_state_dict(assign=True)` keeps a Parameter as it is,
    but would wrap a plain tensor once for each name, and each would then be trained on its own."""
    torch = sys.modules.get("torch")
    if torch and isinstance(tensor, torch.Tensor) and not isinstance(tensor, torch.nn.Parameter):
        return torch.nn.Parameter(tensor, tensor.requires_grad)
    return tensor


def without_gradient(tensor: Any) -> Any:
    is_torch = isinstance(tensor, getattr(sys.modules.get("torch"), "Tensor", ()))
    return tensor.detach() if is_torch else tensor


class TorchModule:
    """A module as a template: its state, and the meta tensors that its state leaves out."""

    def __init__(self, module: Any) -> None:
        self._module, self.template = module, module.state_dict(keep_vars=True)
        self._torch = torch = sys.modules["torch"]
        saved = {id(v): name for name, v in self.template.items() if isinstance(v, torch.Tensor)}
        self._owners: dict[str, tuple[object, str]] = {}
        self._aliases: list[tuple[object, str, str]] = []  # With the name that it is saved under.
        for prefix, owner in module.named_modules():
            for key, value in _attributes_of(owner):
                name = f"{prefix}.{key}" if prefix else key
                if name in self.template:
                    continue
                if id(value) in saved:
                    self._aliases.append((owner, key, saved[id(value)]))
                elif any(
                    isinstance(each, torch.Tensor) and each.is_meta and id(each) not in saved
                    for each in _items_of(value)
                ):
                    self.template[name], self._owners[name] = value, (owner, key)
        self.unsaved = self._owners.keys()

    @classmethod
    def of(cls, template: object) -> "TorchModule | None":
        torch = sys.modules.get("torch")
        return cls(template) if torch and isinstance(template, torch.nn.Module) else None

    @property
    def is_abstract(self) -> bool:
        return bool(self.unsaved) or any(map(has_no_memory, self.template.values()))

    def assign(self, state: Any) -> object:
        for name, (owner, key) in self._owners.items():
            setattr(owner, key, state.pop(name))
        self._keep_parameters(state)
        self._module.load_state_dict(state, assign=True)
        for owner, key, name in self._aliases:
            if key in vars(owner):  # `setattr` would register a Parameter.
                vars(owner)[key] = state[name]
            elif getattr(owner, key) is self.template[name]:
                setattr(owner, key, state[name])
        return self._module

    def _keep_parameters(self, state: Any) -> None:
        """Fills those that have memory, since an optimizer may hold them, and would train them."""
        filled_from: dict[Hashable, object] = {}
        for name, new in state.items():
            old = self.template[name]
            if not isinstance(old, self._torch.nn.Parameter) or old.is_meta or old.is_inference():
                continue
            local = old.to_local() if hasattr(old, "to_local") else old
            place = local.data_ptr() or id(old), local.shape, local.stride()
            if filled_from.setdefault(place, new) is new:  # Or else the source has untied it.
                with self._torch.no_grad():
                    state[name] = old.copy_(new)


def _attributes_of(module: Any) -> list[tuple[str, Any]]:
    options = {"recurse": False, "remove_duplicate": False}
    plain = [(k, v) for k, v in vars(module).items() if k not in ("_parameters", "_buffers")]
    return [*module.named_parameters(**options), *module.named_buffers(**options), *plain]


def _items_of(value: object) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list | tuple) else [value]
