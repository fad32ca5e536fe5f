"""Converts the items of an iterable ahead of their consumer."""

from __future__ import annotations

import operator
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack, overload

from interop.api.annotations import OneTensor, ResultOptions, Tree
from interop.core.native import Allocator
from interop.errors import ArgumentError, ArgumentTypeError, a_type
from interop.routing.native import Request, request_ahead
from interop.transfer.positions import Position, getter_of
from interop.transfer.read_ahead import Pass, Settings

if TYPE_CHECKING:
    import jax
    import torch
    from numpy.typing import NDArray

    from interop.core.native import Tensor


T_co = TypeVar("T_co", covariant=True)


class _Options(ResultOptions, total=False):
    depth: int
    saturate: bool


@overload
def prefetch(iterable: Iterable[Tree], to: str, **options: Unpack[_Options]) -> Prefetcher[Any]: ...
@overload
def prefetch(
    iterable: Iterable[OneTensor], to: Literal["numpy"], **options: Unpack[_Options]
) -> Prefetcher[NDArray[Any]]: ...
@overload
def prefetch(
    iterable: Iterable[OneTensor], to: Literal["interop"], **options: Unpack[_Options]
) -> Prefetcher[Tensor]: ...
@overload
def prefetch(
    iterable: Iterable[OneTensor], to: Literal["torch"], **options: Unpack[_Options]
) -> Prefetcher[torch.Tensor]: ...
@overload
def prefetch(
    iterable: Iterable[OneTensor], to: Literal["jax"], **options: Unpack[_Options]
) -> Prefetcher[jax.Array]: ...
@overload
def prefetch(
    iterable: Iterable[object], to: str, **options: Unpack[_Options]
) -> Prefetcher[Any]: ...
def prefetch(
    iterable: Iterable[object],
    to: str,
    *,
    dtype: object = None,
    device: object = None,
    depth: int = 2,
    allocator: Allocator | str | None = None,
    saturate: bool = False,
) -> Prefetcher[Any]:
    """Convert the items of an iterable ahead of the loop that uses them.

    A thread pulls the items and copies them, on side streams if they go to a GPU. An item has been
    read before the next is pulled, so the source may reuse its buffers. Each result is ready on the
    stream that is current when it is yielded.

    The source runs in the loop's torch and JAX modes. Its first two items are pulled only when they
    are asked for. If it keeps drawing from a global random generator, or shares one with the loop,
    so are the rest, and seeded results stay the same.

    Parameters
    ----------
    iterable : iterable
        Of tensors or trees. Over a list, a DataLoader or any other that can start again, each `for`
        does.
    to : str
        The results' framework.
    dtype, device, allocator, saturate : optional
        As for `convert`. So `device` may be a sharding, a mesh with placements, or a function.
    depth : int
        How many items are made ahead.

    Returns
    -------
    iterator
        It yields what `convert(item, to, copy=True, ...)` gives, in order, and has the source's
        `len`. Its `close()`, or the end of a `with` block, stops the thread and waits for it.
        If the source has `state_dict` and `load_state_dict`, as torchdata's loaders do, or its
        iterator has `get_state` and `set_state`, as grain's do, so has this. They give the position
        after the last item that was yielded, whatever has been read ahead.

    Raises
    ------
    ValueError, TypeError
        For a bad argument, at the call. An error from the source or from a conversion is raised in
        its item's place, and ends the pass.

    Examples
    --------
    >>> loader = [{"image": np.full(2, step, "uint8")} for step in range(2)]
    >>> for batch in interop.transfer.prefetch(loader, "torch", dtype={"uint8": "float32"}):
    ...     print(batch["image"])
    tensor([0., 0.])
    tensor([1., 1.])
    """
    try:
        depth = operator.index(depth)
    except TypeError:
        raise ArgumentTypeError(f"depth must be an integer, not {depth!r}") from None
    if depth < 1:
        raise ArgumentError(f"depth must be at least 1, not {depth}")
    if not isinstance(iterable, Iterable) and not hasattr(iterable, "__getitem__"):
        raise ArgumentTypeError(f"{a_type(iterable)} is not iterable")
    request = request_ahead(to, dtype, device, allocator, saturate)
    if device is None and "cpu" not in request.target.describe()["devices"]:
        request = request_ahead(to, dtype, "cuda", allocator, saturate)
    delivery = request_ahead(to, None, None, None, False)
    # Trainers save the state of any loader that has `state_dict`, so it must not be there in vain.
    return (StatefulPrefetcher if hasattr(type(iterable), "state_dict") else Prefetcher)(
        iterable,
        lambda: request.on(request.device_as_given),
        Settings(request.device, delivery, depth),
    )


class Prefetcher(Iterator[T_co]):
    """What `prefetch` returns. `next` takes from the latest pass, which the first `for` joins."""

    def __init__(
        self, iterable: Iterable[object], new_request: Callable[[], Request], settings: Settings
    ) -> None:
        self._restarts: bool = (
            iterable._restarts
            if isinstance(iterable, Prefetcher)
            else not isinstance(iterable, Iterator)
        )
        # A generator is left to its pass, whose thread must be the last to hold it.
        is_kept = self._restarts or isinstance(iterable, Sized) or getter_of(iterable, None)
        self._iterable = iterable if is_kept else None
        self._new_request, self._settings = new_request, settings
        self._passes: weakref.WeakSet[Pass] = weakref.WeakSet()
        self._has_looped = self._is_closed = False
        self._begin(iterable)

    def _begin(self, iterable: Iterable[object]) -> None:
        self._latest = Pass(iterable, self._new_request(), self._settings)
        self._passes.add(self._latest)

    def __iter__(self) -> Loop[T_co]:
        self._settings.check_process()
        if self._has_looped and not self._is_closed:
            # An iterator that has run out may start again too, if its `__iter__` resets it.
            again = self._iterable if self._restarts else self._latest.exhausted
            if again is not None:
                self._begin(again)
        self._has_looped = True
        self._latest.open()
        return Loop(self._latest)

    def __next__(self) -> T_co:
        # No call may follow, not even `cast`: Ctrl-C could land in it, and lose the item.
        item: T_co = self._latest.take()
        return item

    def __len__(self) -> int:
        if not isinstance(self._iterable, Sized):
            raise ArgumentTypeError("the source of this prefetcher has no length")
        return len(self._iterable)

    def __bool__(self) -> bool:
        return True

    def close(self) -> None:
        """Drops what was made ahead, and waits until the thread has left the source."""
        self._is_closed = True
        self._end_passes()

    def _end_passes(self) -> None:
        passes = list(self._passes)
        for each in passes:
            each.stop()
        for each in passes:
            each.join()

    def get_state(self) -> Any:
        """The source's position after the last item that was yielded."""
        return self._position().get()

    def set_state(self, state: Any) -> None:
        """Drops what was made ahead, and has the next loop go on from what `get_state` gave."""
        self._position()  # A source that has none is refused before anything is dropped.
        self._start_again()
        holder: Any = self._iterable
        if getter_of(holder, None) is None:
            self._latest.open()
            holder = self._latest.iterator
        holder.set_state(state)

    def _position(self) -> Position:
        if getter_of(self._iterable, None) is None:
            self._latest.open()  # Only its iterator can say.
        if self._iterable is None or not (position := self._latest.position(self._iterable)):
            raise ArgumentTypeError(
                "the source of this prefetcher has no state_dict or get_state to give its position"
            )
        return position

    def _start_again(self) -> None:
        self._settings.check_process()
        assert self._iterable is not None
        for each in self._passes:
            each.is_superseded = True
        self._end_passes()
        self._has_looped = self._is_closed = False
        self._begin(self._iterable)

    if TYPE_CHECKING:  # Whether they are there depends on the source.

        def state_dict(self) -> Any: ...
        def load_state_dict(self, state: Any) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class StatefulPrefetcher(Prefetcher[T_co]):
    """For a source that has `state_dict`."""

    def state_dict(self) -> Any:
        """The source's position after the last item that was yielded."""
        return self.get_state()

    def load_state_dict(self, state: Any) -> None:
        """Drops what was made ahead, and has the next loop go on from what `state_dict` gave."""
        self._start_again()
        source: Any = self._iterable
        source.load_state_dict(state)

    set_state = load_state_dict


class Loop(Iterator[T_co]):
    """What a `for` holds. When the loop is left, the thread leaves the source to the program."""

    def __init__(self, current: Pass) -> None:
        self._pass = current

    def __next__(self) -> T_co:
        item: T_co = self._pass.take()
        return item

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing() and (current := vars(self).get("_pass")):
            current.pause()

    def close(self) -> None:
        self._pass.stop()
        self._pass.join()
