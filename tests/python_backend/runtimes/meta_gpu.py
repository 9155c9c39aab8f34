"""torch's meta device, made to play a GPU. Its tensors have a shape and a type, but no values."""

from enum import Enum, auto
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten

PRODUCTS = {aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten.convolution}
WAIT_FOR_THE_DEVICE = {
    aten._local_scalar_dense,
    aten.nonzero,
    aten.is_nonzero,
    aten.equal,
    aten.masked_select,
    aten._unique2,
}
NEED_NO_KERNEL = {aten.empty, aten.empty_like, aten.detach, aten._unsafe_view}


class Event(Enum):
    """A copy between the host and the device, or a wait for the device."""

    TO_DEVICE = auto()
    TO_HOST = auto()
    WAIT = auto()


class Kernel(NamedTuple):
    """An operator that a GPU would have run, and the tensors that it took."""

    operator: object
    tensors: list


class Layout(NamedTuple):
    """All that a new tensor on the meta device has."""

    shape: torch.Size
    strides: tuple
    dtype: torch.dtype


class CachedShapes(TorchDispatchMode):
    """A mode that works out an operator's result only once for each kind of arguments.

    torch works out the meta device's results in Python, which is slow, and every layer of a network
    asks for the same ones. An error is raised the first time, as it would be without this.
    """

    _layouts = {}  # noqa: RUF012 (all instances share it)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return self.run(operator, args, kwargs or {})

    def run(self, operator, args, kwargs):
        if operator.is_view or operator._schema.is_mutable:
            return operator(*args, **kwargs)
        if operator.overloadpacket in NEED_NO_KERNEL:  # these may share their argument's memory
            return operator(*args, **kwargs)

        key = (operator, _kind_of(args), _kind_of(tuple(kwargs.items())))
        layout = self._layouts.get(key)
        if layout:
            return torch.empty_strided(
                layout.shape, layout.strides, dtype=layout.dtype, device="meta"
            )

        result = operator(*args, **kwargs)
        if isinstance(result, torch.Tensor) and result.is_meta:
            self._layouts[key] = Layout(result.shape, result.stride(), result.dtype)
        return result


class MetaGpu(CachedShapes):
    """A mode that holds the meta device to a GPU's rules, and notes each kernel and each event."""

    def __init__(self):
        super().__init__()
        self.kernels = []
        self.events = []

    def forget(self):
        self.kernels.clear()
        self.events.clear()

    def count_products(self):
        return sum(kernel.operator in PRODUCTS for kernel in self.kernels)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = operator.overloadpacket
        tensors = _tensors_in([*args, *kwargs.values()])
        # A single number on the host may be given to any kernel.
        on_host = any(tensor.ndim > 0 and not tensor.is_meta for tensor in tensors)
        on_device = any(tensor.is_meta for tensor in tensors)

        if name is aten.copy_ and on_host and on_device:
            target, _source, *non_blocking = args
            assert non_blocking == [True], "a copy that waits for the device"
            self.events.append(Event.TO_DEVICE if target.is_meta else Event.TO_HOST)
            return target
        if on_device:
            assert not on_host, f"{operator} has tensors on the host and on the device"
            assert name not in WAIT_FOR_THE_DEVICE, f"{operator} waits for the device"

        result = self.run(operator, args, kwargs)
        if any(tensor.is_meta for tensor in _tensors_in([result])):
            assert not on_host, f"{operator} copies from the host, which a capture forbids"
            if not operator.is_view and name not in NEED_NO_KERNEL:
                self.kernels.append(Kernel(name, tensors))
        return result


def fused_attention(query, keys, values, mask=None):
    """Attention as a GPU's one fused kernel, which takes a mask or grouped heads but not both."""
    assert query.shape[1] == keys.shape[1]
    assert keys.shape == values.shape
    assert query.dtype == keys.dtype == values.dtype
    if mask is not None:
        assert mask.is_meta
        assert mask.dtype == query.dtype
        assert mask.shape[2:] == (query.shape[2], keys.shape[2])
    return torch.empty_like(query)


def _tensors_in(values):
    tensors = []
    for value in values:
        if isinstance(value, torch.Tensor):
            tensors.append(value)
        elif isinstance(value, list | tuple):
            tensors += _tensors_in(value)
    return tensors


def _kind_of(value):
    """All of an argument that can change the layout of a result."""
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype, value.is_meta
    if isinstance(value, list | tuple):
        return tuple([_kind_of(item) for item in value])
    return type(value), value
