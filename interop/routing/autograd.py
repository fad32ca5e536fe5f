"""What the router needs from a framework that differentiates. Most frameworks need none of it."""

from typing import Any

from interop.core.native import Tensor


class Autograd:
    """An adapter's `autograd`. This base is for frameworks that record nothing."""

    # How to get the values of a tracked object, for the end of an error's message.
    advice = "detach it first"

    def is_tracked(self, obj: Any) -> bool:
        """Whether the framework now records what uses `obj`, which `read` said needs grad."""
        return False

    def link_parts(self, result: Any, parts: list[tuple[Any, Any]]) -> Any:
        """`result`, with gradients that flow to each `(tracked object, its index in result)`."""
        return result

    def link_taken(self, result: Any, obj: Any, index: Tensor, axis: int) -> Any:
        """`result`, with gradients that flow to the tracked `obj`, from which `index` took it."""
        return result

    def refuse_to_cut_gradient(self) -> None:
        """Raise if a result that is cut or gathered from shards would need their gradients."""
