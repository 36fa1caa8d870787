"""What the vector ALU's instructions compute in one lane, from the ISA manual's definitions."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from tests.support.isa.numbers import bits_of, flushed, fma, rounded, saturated, signed, value_of
from tests.support.isa.scalar import LOGIC, binary, bit_field, first_unlike_sign, reverse


@dataclass(frozen=True)
class Definition:
    kinds: list[str]
    """The result's type, then the sources'."""
    function: Callable
    keeps_high_half: bool = False
    accumulates: bool = False
    """The destination is the last source."""
    clamps: bool = False
    """With the clamp modifier, the integer result saturates."""
    approximate: bool = False
    """To one unit in the last place."""


DEFINITIONS = {}
PACKED = {}
"""The v_pk_ instructions, by what they do to each half."""


def define(name, kinds, function, **traits):
    """A single type stands for the result and for each of the function's arguments."""
    kinds = kinds.split()
    if len(kinds) == 1:
        kinds *= 1 + function.__code__.co_argcount
    DEFINITIONS[f"v_{name}"] = Definition(kinds, function, **traits)


def _ordered(values):
    """NaNs drop out unless there is nothing else, and -0 comes before +0."""
    numbers = [value for value in values if value == value] or values
    return sorted(numbers, key=lambda value: (value, math.copysign(1, value)))


def _median(a, b, c):
    ordered = _ordered([a, b, c])
    return ordered[1] if len(ordered) == 3 else ordered[0]


def _mad(a, b, c, kind="f32", times=operator.mul):
    product = flushed(times(flushed(a, kind), flushed(b, kind)), kind)
    return flushed(product + flushed(c, kind), kind)


def _legacy_times(a, b):
    return np.float64(0) if a == 0 or b == 0 else a * b


def _to_integer(value, kind):
    return 0 if value != value else int(saturated(float(value), kind))


def _toward_zero_half(value):
    nearest = np.float16(value)
    inward = np.nextafter(nearest, np.float16(0))
    return bits_of(inward if abs(float(nearest)) > abs(value) else nearest, "f16")


def _fields(word, size, kind):
    return [bit_field(word, offset, size, kind) for offset in range(0, 32, size)]


def _permute(high, low, selectors):
    source = list((high << 32 | low).to_bytes(8, "little"))
    choices = [*source, *(0xFF * (source[index] >> 7) for index in (1, 3, 5, 7)), 0, 0xFF]
    return int.from_bytes([choices[min(each, 13)] for each in _fields(selectors, 8, "u")], "little")


def _sine(turns):
    turns = np.fmod(turns, 1)
    return np.copysign(0, turns) if turns * 2 % 1 == 0 else np.sin(2 * np.pi * turns)


def _define_order(t, three=True):
    define(f"min_{t}", t, lambda a, b: _ordered([a, b])[0])
    define(f"max_{t}", t, lambda a, b: _ordered([a, b])[-1])
    if three:
        keeps = {"keeps_high_half": t.endswith("16")}
        define(f"min3_{t}", t, lambda a, b, c: _ordered([a, b, c])[0], **keeps)
        define(f"max3_{t}", t, lambda a, b, c: _ordered([a, b, c])[-1], **keeps)
        define(f"med3_{t}", t, _median, **keeps)


def _define_float(t):
    below_one = 1 - float(np.finfo(f"f{int(t[1:]) // 8}").epsneg)
    exponent = "i16" if t == "f16" else "i32"
    # The f32 approximations know no denormals.
    flush = flushed if t == "f32" else np.float64
    _define_order(t, three=t != "f64")
    define(f"add_{t}", t, lambda a, b: a + b)
    define(f"mul_{t}", t, lambda a, b: a * b)
    define(f"fma_{t}", t, fma, keeps_high_half=t == "f16")
    define(f"trunc_{t}", t, lambda a: np.trunc(a))
    define(f"ceil_{t}", t, lambda a: np.ceil(a))
    define(f"floor_{t}", t, lambda a: np.floor(a))
    define(f"rndne_{t}", t, lambda a: np.rint(a))
    define(f"fract_{t}", t, lambda a: np.minimum(a - np.floor(a), below_one))
    define(f"ldexp_{t}", f"{t} {t} {exponent}", lambda a, b: np.ldexp(a, max(min(b, 9999), -9999)))
    define(f"frexp_mant_{t}", t, lambda a: math.frexp(a)[0])
    define(f"frexp_exp_{exponent}_{t}", f"{exponent} {t}", lambda a: math.frexp(a)[1])
    define(f"rcp_{t}", t, lambda a: flush(1 / flush(a)))
    define(f"sqrt_{t}", t, lambda a: np.sqrt(flush(a)))
    define(f"rsq_{t}", t, lambda a: 1 / np.sqrt(flush(a)), approximate=True)
    if t == "f64":
        return
    define(f"sub_{t}", t, lambda a, b: a - b)
    define(f"subrev_{t}", t, lambda a, b: b - a)
    define(f"mad_{t}", t, lambda a, b, c: _mad(a, b, c, t), keeps_high_half=t == "f16")
    define(
        f"mac_{t}",
        t,
        lambda a, b, c: _mad(a, b, c, t),
        keeps_high_half=t == "f16",
        accumulates=True,
    )
    define(f"exp_{t}", t, lambda a: flush(np.exp2(flush(a))), approximate=True)
    define(f"log_{t}", t, lambda a: np.log2(flush(a)), approximate=True)
    define(f"sin_{t}", t, _sine, approximate=True)
    define(f"cos_{t}", t, lambda a: _sine(np.fmod(a, 1) + 0.25), approximate=True)


def _define_integer(s):
    word, half = f"{s}32", f"{s}16"
    low24 = lambda a: bit_field(a, 0, 24, s)  # noqa: E731
    _define_order(word)
    _define_order(half)
    for t in (word, half):
        define(f"add_{t}", t, lambda a, b: a + b, clamps=True, keeps_high_half=t == "i16")
        define(f"sub_{t}", t, lambda a, b: a - b, clamps=True, keeps_high_half=t == "i16")
    define(f"mad_{half}", half, lambda a, b, c: a * b + c, clamps=True, keeps_high_half=True)
    define(f"mad_legacy_{half}", half, lambda a, b, c: a * b + c, clamps=True)
    define(
        f"mad_{word}_{half}", f"{word} {half} {half} {word}", lambda a, b, c: a * b + c, clamps=True
    )
    define(f"mul_hi_{word}", word, lambda a, b: a * b >> 32)
    define(f"mul_{word}_{s}24", word, lambda a, b: low24(a) * low24(b), clamps=True)
    define(f"mul_hi_{word}_{s}24", word, lambda a, b: low24(a) * low24(b) >> 32)
    define(f"mad_{word}_{s}24", word, lambda a, b, c: low24(a) * low24(b) + c, clamps=True)
    define(f"bfe_{word}", word, lambda a, b, c: bit_field(a, b % 32, c % 32, s))
    define(
        f"cvt_pk_{half}_{word}",
        word,
        lambda a, b: saturated(a, half) & 0xFFFF | saturated(b, half) << 16,
    )
    for integer, real in ((word, "f32"), (word, "f64"), (half, "f16")):
        define(f"cvt_{real}_{integer}", f"{real} {integer}", float)
        define(
            f"cvt_{integer}_{real}", f"{integer} {real}", lambda a, *, t=integer: _to_integer(a, t)
        )
    for size in (4, 8, 16):

        def dot(a, b, c, *, size=size):
            return sum(map(operator.mul, _fields(a, size, s), _fields(b, size, s))) + c

        define(f"dot{32 // size}_{word}_{s}{size}", word, dot, clamps=True)
        if s == "i":
            define(f"dot{32 // size}c_i32_i{size}", word, dot, accumulates=True)


def _define_shifts(n):
    count = "u16" if n == 16 else "u32"
    define(f"lshlrev_b{n}", f"u{n} {count} u{n}", lambda a, b: b << a % n)
    define(f"lshrrev_b{n}", f"u{n} {count} u{n}", lambda a, b: b >> a % n)
    define(f"ashrrev_i{n}", f"i{n} {count} i{n}", lambda a, b: b >> a % n)


def _dot2_f16(a, b, c):
    products = [rounded(value_of(a >> n, "f16") * value_of(b >> n, "f16"), "f32") for n in (0, 16)]
    return flushed(reduce(lambda x, y: rounded(x + y, "f32"), [*products, flushed(c)]))


def _sad(size):
    return lambda a, b, c: (
        c
        + sum(abs(x - y) for x, y in zip(_fields(a, size, "u"), _fields(b, size, "u"), strict=True))
    )


for _size in (16, 32, 64):
    _define_float(f"f{_size}")
    _define_shifts(_size)
_define_integer("u")
_define_integer("i")
for _name in ("and", "or", "xor", "xnor"):
    define(f"{_name}_b32", "u32", LOGIC[_name])
for _n in range(4):
    define(f"cvt_f32_ubyte{_n}", "f32 u32", lambda a, *, n=_n: a >> 8 * n & 0xFF)
for _to, _from in (("f16", "f32"), ("f32", "f16"), ("f32", "f64"), ("f64", "f32")):
    define(f"cvt_{_to}_{_from}", f"{_to} {_from}", float)
for _name, _size in (("u8", 8), ("u16", 16), ("u32", 32)):
    define(f"sad_{_name}", "u32", _sad(_size), clamps=True)

define("mov_b32", "u32", lambda a: a)
define("not_b32", "u32", lambda a: ~a)
define("bfrev_b32", "u32", lambda a: reverse(a, 32))
define("ffbh_u32", "u32", lambda a: binary(a, 32).find("1"))
define("ffbl_b32", "u32", lambda a: binary(a, 32)[::-1].find("1"))
define("ffbh_i32", "i32", lambda a: first_unlike_sign(a, 32))
define("bcnt_u32_b32", "u32", lambda a, b: a.bit_count() + b)
define("bfm_b32", "u32", lambda a, b: (1 << a % 32) - 1 << b % 32)
define("bfi_b32", "u32", lambda a, b, c: a & b | ~a & c)
define("alignbit_b32", "u32", lambda a, b, c: (a << 32 | b) >> c % 32)
define("alignbyte_b32", "u32", lambda a, b, c: (a << 32 | b) >> 8 * (c % 4))
define("perm_b32", "u32", _permute)
define("xad_u32", "u32", lambda a, b, c: (a ^ b) + c)
define("add3_u32", "u32", lambda a, b, c: a + b + c)
define("or3_b32", "u32", lambda a, b, c: a | b | c)
define("and_or_b32", "u32", lambda a, b, c: a & b | c)
define("lshl_or_b32", "u32", lambda a, b, c: a << b % 32 | c)
define("lshl_add_u32", "u32", lambda a, b, c: (a << b % 32) + c)
define("add_lshl_u32", "u32", lambda a, b, c: a + b << c % 32)
define("subrev_u32", "u32", lambda a, b: b - a, clamps=True)
define("subrev_u16", "u16", lambda a, b: b - a, clamps=True)
define("mul_lo_u32", "u32", lambda a, b: a * b)
define("mul_lo_u16", "u16", lambda a, b: a * b)
define("fmac_f32", "f32", fma, accumulates=True)
define("fma_legacy_f16", "f16", fma)
define("mad_legacy_f16", "f16", lambda a, b, c: _mad(a, b, c, "f16"))
define("mul_legacy_f32", "f32", _legacy_times)
define("mad_legacy_f32", "f32", lambda a, b, c: _mad(a, b, c, times=_legacy_times))
define("rcp_iflag_f32", "f32", lambda a: flushed(1 / flushed(a)))
define("cvt_rpi_i32_f32", "i32 f32", lambda a: _to_integer(np.floor(a + 0.5), "i32"))
define("cvt_flr_i32_f32", "i32 f32", lambda a: _to_integer(np.floor(a), "i32"))
define("cvt_off_f32_i4", "f32 u32", lambda a: signed(a, 4) / 16)
define("pack_b32_f16", "u32 u16 u16", lambda a, b: a | b << 16)
define(
    "cvt_pkrtz_f16_f32",
    "u32 f32 f32",
    lambda a, b: _toward_zero_half(a) | _toward_zero_half(b) << 16,
)
define("dot2_f32_f16", "f32 u32 u32 f32", _dot2_f16)
define("dot2c_f32_f16", "f32 u32 u32 f32", _dot2_f16, accumulates=True)

_PACKED = """mad_i16 mad_u16 mul_lo_u16 add_i16 add_u16 sub_i16 sub_u16 lshlrev_b16 lshrrev_b16
    ashrrev_i16 max_i16 max_u16 min_i16 min_u16 fma_f16 add_f16 mul_f16 min_f16 max_f16"""
PACKED |= {f"v_pk_{name}": DEFINITIONS[f"v_{name}"] for name in _PACKED.split()}
