"""The autograd contexts in which a call is made."""

from typing import NamedTuple


class Context(NamedTuple):
    #: The inputs are `leaf` or `nonleaf` tensors that require grad, or have been `saved` for a backward pass;
    #: or are `temporary` ones that the caller drops at once; or all buffers are `inference` tensors.
    tensors: str = ""
    #: The mode around the call and around its wait: `no_grad`, `inference_mode` or none.
    call: str = ""
    wait: str = ""


CONTEXTS = {
    "default": Context(),
    "leaf": Context("leaf"),
    "nonleaf": Context("nonleaf"),
    "saved": Context("saved", "no_grad", "no_grad"),
    "no_grad": Context("leaf", "no_grad", "no_grad"),
    "no_grad_call": Context("leaf", call="no_grad"),
    "no_grad_wait": Context("leaf", wait="no_grad"),
    "inference": Context("inference", "inference_mode", "inference_mode"),
    "inference_call": Context("inference", call="inference_mode"),
    "inference_wait": Context(wait="inference_mode"),
    "temporary": Context("temporary"),
}
