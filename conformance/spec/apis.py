"""The APIs through which a library may offer a collective. An API's name is the suffix of its `Group` methods."""

from typing import Literal, NamedTuple


class Api(NamedTuple):
    #: The suite file that its cases belong to, if it has one of its own.
    topic: str = ""
    #: It returns new tensors instead of filling the caller's.
    returns: bool = False
    has_async: bool = False
    has_tensors: bool = True
    #: Backward is the `adjoint` over the losses of all ranks, or `local` to this rank's loss.
    gradient: Literal["", "adjoint", "local"] = ""


APIS = {
    "plain": Api(has_async=True),
    "object": Api("objects", has_tensors=False),
    "functional": Api("functional", returns=True, has_async=True),
    "autograd": Api("gradients", returns=True, gradient="adjoint"),
    "autograd_functional": Api("gradients", returns=True, gradient="adjoint"),
    "autograd_local": Api("gradients", returns=True, gradient="local"),
}
RETURNING_APIS = tuple(name for name, api in APIS.items() if api.returns)
#: Those that also take lists of tensors, and those that also have coalesced calls.
LIST_APIS = ("autograd", "autograd_local")
COALESCING_APIS = ("functional", "autograd_functional")
