"""The arithmetic of a reduction: widen each input, combine pairs in any order, finish once."""

import numpy as np
import torch
from correct.memory import as_bytes, as_tensor

BITWISE = {"band": np.bitwise_and, "bor": np.bitwise_or, "bxor": np.bitwise_xor}
_OPERATORS = {"product": np.multiply, "min": np.minimum, "max": np.maximum, **BITWISE}


class Reduction:
    def __init__(self, operator, dtype, size, factor=1.0):
        self.operator = operator
        self.dtype = dtype
        self.size = size
        self.factor = factor
        self.floating = dtype.is_floating_point or dtype.is_complex

    def widen(self, data):
        """From bytes to the array that partial results are kept in."""
        if self.operator in BITWISE:
            return data
        with np.errstate(all="ignore"):
            if self.floating:
                values = self._widen_floats(as_tensor(data, self.dtype.to_real()))
            else:
                values = self._widen_integers(as_tensor(data, self.dtype).numpy())
            return self.premultiply(values) if self.operator == "premul" else values

    def _widen_floats(self, tensor):
        if self.operator == "avg":
            # A wider exponent, so that the sum cannot overflow.
            return tensor.double().numpy().astype(np.longdouble if tensor.itemsize == 8 else np.float64)
        values = (tensor if tensor.itemsize == 8 else tensor.float()).numpy()
        if self.dtype.is_complex and self.operator == "product":
            return values.view(np.result_type(values, np.complex64))
        return values

    def _widen_integers(self, values):
        if self.operator != "avg":
            return values
        # Quotients and remainders are summed apart, since no type is wide enough for a sum of int64.
        wide = values.astype(np.uint64 if values.dtype == np.uint64 else np.int64)
        return np.stack(np.divmod(wide, self.size), axis=1)

    def premultiply(self, values):
        return values * values.dtype.type(self.factor)

    def combine(self, first, second):
        with np.errstate(all="ignore"):
            return _OPERATORS.get(self.operator, np.add)(first, second)

    def finish(self, total):
        """From the combination of all inputs to the bytes of the result."""
        if self.operator in BITWISE:
            return total
        with np.errstate(all="ignore"):
            return self.narrow(self.average(total) if self.operator == "avg" else total)

    def average(self, total):
        if self.floating:
            return (total / self.size).astype(np.float64)
        carry, remainder = np.divmod(total[:, 1], self.size)
        floor = total[:, 0] + carry
        return floor + ((floor < 0) & (remainder != 0))

    def narrow(self, values):
        return as_bytes(torch.from_numpy(values.view(values.real.dtype)).to(self.dtype.to_real()))
