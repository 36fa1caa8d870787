"""The ISA's number types, named as in its mnemonics: u16, i32, f64 and so on."""

import math
from fractions import Fraction

import numpy as np


def width(kind):
    return int(kind[1:])


def signed(bits, size):
    bits &= (1 << size) - 1
    return bits - (bits >> (size - 1) << size)


def value_of(bits, kind):
    """An int or, for a float type, a NumPy double, which divides by zero as IEEE 754 says."""
    size = width(kind)
    bits = int(bits) & (1 << size) - 1
    if kind[0] == "f":
        return np.float64(np.array(bits, f"u{size // 8}").view(f"f{size // 8}"))
    return signed(bits, size) if kind[0] == "i" else bits


def bits_of(value, kind):
    """Integers wrap around, and floats are rounded to the nearest."""
    size = width(kind)
    if kind[0] != "f":
        return int(value) & (1 << size) - 1
    if isinstance(value, Fraction):
        value = _nearest(value, np.finfo(f"f{size // 8}"))
    return int(np.array(value, f"f{size // 8}").view(f"u{size // 8}"))


def rounded(value, kind):
    return value_of(bits_of(value, kind), kind)


def saturated(value, kind):
    limits = np.iinfo(f"{kind[0]}{width(kind) // 8}")
    return min(max(value, limits.min), limits.max)


def flushed(value, kind="f32"):
    value = rounded(value, kind)
    smallest = float(np.finfo(f"f{width(kind) // 8}").smallest_normal)
    return np.copysign(0.0, value) if abs(value) < smallest else value


def fma(a, b, c):
    """Exact, for `bits_of` to round once."""
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    return Fraction(a) * Fraction(b) + Fraction(c) or a * b + c


def _nearest(exact, info):
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    size = round(abs(exact) / step) * step
    return (math.inf if size > float(info.max) else float(size)) * (-1 if exact < 0 else 1)


def edges(kind):
    """The bits of 16 values at which instructions tend to go wrong."""
    size = width(kind)
    if kind[0] == "f":
        info = np.finfo(f"f{size // 8}")
        tiny, least, most = map(float, (info.smallest_subnormal, info.smallest_normal, info.max))
        values = [0.0, -0.0, 1, -1, 0.5, -2.5, 1.5, 1 + float(info.eps), tiny, -least / 2, least]
        values += [most, -40000, math.inf, -math.inf, math.nan]
    else:
        top = 1 << (size - 1)
        values = [0, 1, 2, 7, 15, 16, 31, 32, 63, 0x80, 0x80_0000, top - 1, top, top + 1, -2, -1]
    return [bits_of(value, kind) for value in values]


def samples(kinds, seed=0):
    """512 rows of operands: each pair of edges for the first two, then random values."""
    rng = np.random.default_rng(seed)
    columns = []
    for place, kind in enumerate(kinds):
        special, size = np.array(edges(kind), "u8"), width(kind)
        pairs = [np.repeat(special, 16), np.tile(special, 16), rng.choice(special, 256)]
        anything = rng.integers(0, 1 << size, 256, "u8")
        if kind[0] == "f":  # values of like size, whose sums round
            anything[:160] = [bits_of(value, kind) for value in rng.normal(0, 4, 160)]
        else:
            anything[:96] >>= rng.integers(0, size, 96, "u8")
        columns.append(np.concatenate([pairs[min(place, 2)], anything]))
    return columns
