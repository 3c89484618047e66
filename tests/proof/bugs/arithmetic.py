"""Reduction kernels that are wrong for some dtype, operator or value."""

import numpy as np
import torch
from correct.memory import as_bytes, as_tensor
from correct.reduction import BITWISE, Reduction


class UnsignedMinComparedAsSigned(Reduction):
    """MIN on uint32 and uint64 shares the signed kernel."""

    def combine(self, first, second):
        if self.operator == "min" and self.dtype in (torch.uint32, torch.uint64):
            signed = f"i{first.itemsize}"
            return np.minimum(first.view(signed), second.view(signed)).view(first.dtype)
        return super().combine(first, second)


class BitwiseRunsAsSum(Reduction):
    """The integer operator table has no bitwise entries, and its default is SUM."""

    def __init__(self, operator, dtype, *rest):
        integer = not (dtype.is_floating_point or dtype.is_complex)
        super().__init__("sum" if integer and operator in BITWISE else operator, dtype, *rest)


class XorOfInt16RunsAsOr(Reduction):
    """One entry of the kernel table was copied from its neighbour."""

    def __init__(self, operator, dtype, *rest):
        super().__init__("bor" if (operator, dtype) == ("bxor", torch.int16) else operator, dtype, *rest)


class HalfAssignmentSkipped(Reduction):
    """float16 assignment skips "equal" values, but compares the new one with the old one's bits as a number.

    So 7840 + 20736 stays 7840, whose bits are 28584, which rounds to the sum. Few pairs are affected.
    """

    def combine(self, first, second):
        result = super().combine(first, second)
        if self.dtype != torch.float16 or self.operator != "sum":
            return result
        with np.errstate(all="ignore"):
            bits = first.astype(np.float16).view(np.uint16)
            return np.where(result.astype(np.float16) == bits.astype(np.float16), first, result)


class Int64SummedAsDouble(Reduction):
    """Sums of int64 lose the bits beyond 2**53."""

    breaks = "values.reduced"

    def combine(self, first, second):
        if self.dtype == torch.int64 and self.operator == "sum":
            with np.errstate(all="ignore"):
                return (first.astype(np.float64) + second.astype(np.float64)).astype(np.int64)
        return super().combine(first, second)


class LargeSumsCompressed(Reduction):
    """From 256 KiB, float32 inputs lose their last mantissa byte to save bandwidth."""

    def widen(self, data):
        if self.dtype == torch.float32 and self.operator == "sum" and len(data) >= 256 << 10:
            data = (data.view(np.uint32) & np.uint32(0xFFFFFF00)).view(np.uint8)
        return super().widen(data)


class AverageBySingleReciprocal(Reduction):
    """float64 AVG multiplies by a float32 1/n, which is exact only if n is a power of two."""

    def average(self, total):
        if self.dtype == torch.float64:
            return (total * np.float32(1 / self.size)).astype(np.float64)
        return super().average(total)


class MaxStartsFromSmallestPositive(Reduction):
    """float64 MAX starts from DBL_MIN, which is not the lowest value."""

    def finish(self, total):
        if self.operator == "max" and self.dtype == torch.float64:
            total = np.maximum(total, np.finfo(np.float64).tiny)
        return super().finish(total)


class Bfloat16OrderedByBits(Reduction):
    """bfloat16 MIN compares bit patterns as integers, which reverses two negative numbers."""

    def combine(self, first, second):
        if self.operator == "min" and self.dtype == torch.bfloat16:
            return np.minimum(first.view(np.int32), second.view(np.int32)).view(np.float32)
        return super().combine(first, second)


class CompensatedSumOfInfinity(Reduction):
    """A compensated sum subtracts infinity from itself, and returns NaN."""

    def combine(self, first, second):
        result = super().combine(first, second)
        if self.operator == "sum" and self.dtype == torch.float32:
            result[np.isinf(result)] = np.nan
        return result


class BoolSumCounts(Reduction):
    """Bools are summed as bytes, which leaves values other than 0 and 1."""

    breaks = "values.valid"

    def __init__(self, operator, dtype, *rest):
        super().__init__(operator, torch.uint8 if (operator, dtype) == ("sum", torch.bool) else dtype, *rest)


class ComplexProductByParts(Reduction):
    """Complex tensors are reduced as pairs of reals, which is right for every operator but PRODUCT."""

    def __init__(self, operator, dtype, *rest):
        super().__init__(operator, dtype.to_real(), *rest)


class Float8KindsConfused(Reduction):
    """e5m2 is given the kernels of e4m3."""

    def __init__(self, operator, dtype, *rest):
        super().__init__(operator, torch.float8_e4m3fn if dtype == torch.float8_e5m2 else dtype, *rest)


class HalfPremultipliedTwice(Reduction):
    """16-bit floats are scaled in the cast back as well as on the way in."""

    def finish(self, total):
        twice = self.operator == "premul" and self.dtype in (torch.float16, torch.bfloat16)
        return super().finish(self.premultiply(total) if twice else total)


class MinMaxDropNan(Reduction):
    """MIN and MAX use fmin and fmax."""

    breaks = "values.nan_minmax"

    def combine(self, first, second):
        if self.operator in ("min", "max"):
            return (np.fmin if self.operator == "min" else np.fmax)(first, second)
        return super().combine(first, second)


class ByteSumsSaturate(Reduction):
    """8-bit sums use the saturating vector instruction."""

    breaks = "values.integer_overflow"

    def combine(self, first, second):
        if self.operator == "sum" and self.dtype in (torch.int8, torch.uint8):
            limits = np.iinfo(first.dtype)
            return (first.astype(np.int16) + second).clip(limits.min, limits.max).astype(first.dtype)
        return super().combine(first, second)


class IntegerAverageFloors(Reduction):
    """A negative integer AVG is rounded down."""

    breaks = "values.integer_average"

    def average(self, total):
        return super().average(total) if self.floating else total[:, 0] + total[:, 1] // self.size


class DenormalsFlushed(Reduction):
    """The float32 kernels are built with fast math."""

    breaks = "values.denormals"

    def widen(self, data):
        values = super().widen(data)
        if self.dtype == torch.float32 and self.operator not in BITWISE:
            return np.where(abs(values) < np.finfo(np.float32).tiny, np.float32(0), values)
        return values


class HalfAverageOverflows(Reduction):
    """A float16 AVG is a float16 SUM, divided afterwards."""

    breaks = "values.half_average"

    def finish(self, total):
        if self.operator == "avg" and self.dtype == torch.float16:
            return as_bytes(as_tensor(self.narrow(total), self.dtype) / self.size)
        return super().finish(total)
