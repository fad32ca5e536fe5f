"""Random generators and JAX's keys, to plain data and back. Looking at one imports no framework."""

import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def generator_kind(obj: object) -> str | None:
    """The name of its class, if it is a generator that `new_generator` can make again."""
    for kind in _KINDS:
        module, _, name = kind.rpartition(".")
        if type(obj) is getattr(sys.modules.get(module), name, None):
            return kind
    return None


def generator_state(generator: object) -> Any:
    kind = generator_kind(generator)
    assert kind is not None
    return _KINDS[kind][0](generator)


def new_generator(kind: str, state: Any) -> object:
    return _KINDS[kind][1](state)


def is_numpy_state(obj: object) -> bool:
    """Whether it is what `np.random.get_state` or a bit generator's `state` gives."""
    if type(obj) is dict:
        return type(obj.get("bit_generator")) is str and "state" in obj
    is_legacy = type(obj) is tuple and len(obj) == 5 and type(obj[0]) is str and obj[0] == "MT19937"
    return is_legacy and type(obj[1]) is np.ndarray  # type: ignore[index]


def is_key(obj: Any) -> bool:
    """Whether it is an array of JAX's typed keys, or the abstract form of one."""
    jax = sys.modules.get("jax")
    if jax is None or not isinstance(obj, jax.Array | jax.ShapeDtypeStruct):
        return False
    return bool(jax.dtypes.issubdtype(obj.dtype, jax.dtypes.prng_key))


def key_data(keys: Any) -> Any:
    """The keys' uint32 words, along one more axis. They are abstract if the keys are."""
    jax = sys.modules["jax"]
    if isinstance(keys, jax.Array):
        return jax.random.key_data(keys)
    words = jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct(keys.shape, keys.dtype))
    return jax.ShapeDtypeStruct(words.shape, words.dtype, sharding=keys.sharding)


def key_algorithm(keys: Any) -> str:
    jax, found = sys.modules["jax"], []
    # Tracing turns abstract keys into something that `key_impl` takes.
    abstract = jax.ShapeDtypeStruct(keys.shape, keys.dtype)
    jax.eval_shape(lambda traced: found.append(jax.random.key_impl(traced)), abstract)
    return str(found[0])


def as_keys(data: Any, algorithm: str) -> Any:
    """Typed keys, if `data` is JAX's. Other frameworks have none, and keep the words."""
    jax = sys.modules.get("jax")
    if jax is None or not isinstance(data, jax.Array):
        return data
    return jax.random.wrap_key_data(data, impl=algorithm)


def _python(state: Any) -> object:
    generator = random.Random(0)
    generator.setstate(state)
    return generator


def _bit_generator(state: Any, seeds: Any = None) -> Any:
    if (name := state["bit_generator"]) not in _BIT_GENERATORS:
        raise ValueError(f"{name!r} is not one of NumPy's own bit generators")
    bits = getattr(np.random, name)(seeds)
    bits.state = state
    return bits


def _state_of_numpy(generator: Any) -> Any:
    """The seeds decide what `spawn` gives."""
    bits = generator.bit_generator
    return {"bits": bits.state, "seeds": getattr(bits.seed_seq, "state", None)}


def _numpy(state: Any) -> object:
    seeds = state["seeds"] and np.random.SeedSequence(**state["seeds"])
    return np.random.Generator(_bit_generator(state["bits"], seeds))


def _legacy_numpy(state: Any) -> object:
    generator = np.random.RandomState(_bit_generator(state))
    generator.set_state(state)  # It has a spare normal value too.
    return generator


def _state_of_torch(generator: Any) -> Any:
    return {"device": str(generator.device), "bytes": generator.get_state().numpy().tobytes()}


def _torch(state: Any) -> object:
    import torch

    generator = torch.Generator(state["device"])
    generator.set_state(torch.frombuffer(bytearray(state["bytes"]), dtype=torch.uint8))
    return generator


_KINDS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], object]]] = {
    "random.Random": (random.Random.getstate, _python),
    "numpy.random.Generator": (_state_of_numpy, _numpy),
    "numpy.random.RandomState": (lambda legacy: legacy.get_state(legacy=False), _legacy_numpy),
    "torch.Generator": (_state_of_torch, _torch),
}
