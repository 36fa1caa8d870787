"""What the scalar ALU's instructions compute, from their definitions in the ISA manual.

Each has its operands' types (the destination's first, "-" if it has none) and a function. That gets
the sources, then the destination's old value as `d` and `scc`, and returns both anew.
"""

import operator

from tests.support.isa.numbers import signed

DEFINITIONS = {}
RELATIONS = {"eq": operator.eq, "lg": operator.ne, "gt": operator.gt}
RELATIONS |= {"ge": operator.ge, "lt": operator.lt, "le": operator.le}
LOGIC = {
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
    "andn2": lambda a, b: a & ~b,
    "orn2": lambda a, b: a | ~b,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
}


def define(name, kinds, function):
    DEFINITIONS[f"s_{name}"] = kinds.split(), function


def pure(name, kinds, function):
    define(name, kinds, lambda *sources, d, scc: (function(*sources), scc))


def tested(name, kinds, function):
    """SCC says whether the result is not zero."""
    mask = (1 << int(kinds[1:3])) - 1
    define(name, kinds, lambda *sources, d, scc: (function(*sources), function(*sources) & mask))


def checked(name, kind, function):
    """SCC says whether the exact result did not fit."""
    fits = range(2**32) if kind == "u32" else range(-(2**31), 2**31)

    def with_scc(a, b, d, scc):
        exact = function(a, b, scc)
        return exact, exact not in fits

    define(name, f"{kind} {kind} {kind}", with_scc)


def condition(name, kinds, function):
    define(name, f"- {kinds}", lambda *sources, d, scc: (d, function(*sources)))


def bit_field(value, offset, size, kind):
    field = value >> offset & (1 << size) - 1
    return signed(field, size) if kind == "i" and size else field


def binary(value, size):
    return f"{value & (1 << size) - 1:0{size}b}"


def reverse(value, size):
    return int(binary(value, size)[::-1], 2)


def first_unlike_sign(value, size):
    return binary(value, size).find("0" if value < 0 else "1")


def _define_for_size(n):
    u, i = f"u{n}", f"i{n}"
    for name, function in LOGIC.items():
        tested(f"{name}_b{n}", f"{u} {u} {u}", function)
    define(f"cselect_b{n}", f"{u} {u} {u}", lambda a, b, d, scc: (a if scc else b, scc))
    define(f"cmov_b{n}", f"{u} {u}", lambda a, d, scc: (a if scc else d, scc))
    define(f"bitset0_b{n}", f"{u} u32", lambda a, d, scc: (d & ~(1 << a % n), scc))
    define(f"bitset1_b{n}", f"{u} u32", lambda a, d, scc: (d | 1 << a % n, scc))
    tested(f"lshl_b{n}", f"{u} {u} u32", lambda a, b: a << b % n)
    tested(f"lshr_b{n}", f"{u} {u} u32", lambda a, b: a >> b % n)
    tested(f"ashr_i{n}", f"{i} {i} u32", lambda a, b: a >> b % n)
    tested(f"bfe_u{n}", f"{u} {u} u32", lambda a, b: bit_field(a, b % n, b >> 16 & 127, "u"))
    tested(f"bfe_i{n}", f"{i} {i} u32", lambda a, b: bit_field(a, b % n, b >> 16 & 127, "i"))
    tested(f"not_b{n}", f"{u} {u}", operator.invert)
    tested(f"bcnt0_i32_b{n}", f"u32 {u}", lambda a: binary(a, n).count("0"))
    tested(f"bcnt1_i32_b{n}", f"u32 {u}", lambda a: binary(a, n).count("1"))
    pure(f"mov_b{n}", f"{u} {u}", lambda a: a)
    pure(f"bfm_b{n}", f"{u} u32 u32", lambda a, b: (1 << a % n) - 1 << b % n)
    pure(f"brev_b{n}", f"{u} {u}", lambda a: reverse(a, n))
    pure(f"ff0_i32_b{n}", f"i32 {u}", lambda a: binary(a, n)[::-1].find("0"))
    pure(f"ff1_i32_b{n}", f"i32 {u}", lambda a: binary(a, n)[::-1].find("1"))
    pure(f"flbit_i32_b{n}", f"i32 {u}", lambda a: binary(a, n).find("1"))
    condition(f"bitcmp0_b{n}", f"{u} u32", lambda a, b: not a >> b % n & 1)
    condition(f"bitcmp1_b{n}", f"{u} u32", lambda a, b: a >> b % n & 1)


def _define_for_sign(t):
    three = f"{t} {t} {t}"
    checked(f"add_{t}", t, lambda a, b, scc: a + b)
    checked(f"sub_{t}", t, lambda a, b, scc: a - b)
    define(f"min_{t}", three, lambda a, b, d, scc: (min(a, b), a < b))
    define(f"max_{t}", three, lambda a, b, d, scc: (max(a, b), a > b))
    pure(f"mul_hi_{t}", three, lambda a, b: a * b >> 32)
    for name, relation in RELATIONS.items():
        condition(f"cmp_{name}_{t}", f"{t} {t}", relation)


_define_for_size(32)
_define_for_size(64)
_define_for_sign("u32")
_define_for_sign("i32")
checked("addc_u32", "u32", lambda a, b, scc: a + b + scc)
checked("subb_u32", "u32", lambda a, b, scc: a - b - scc)
for _n in range(1, 5):
    checked(f"lshl{_n}_add_u32", "u32", lambda a, b, scc, n=_n: (a << n) + b)
pure("mul_i32", "i32 i32 i32", operator.mul)
pure("pack_ll_b32_b16", "u32 u32 u32", lambda a, b: a & 0xFFFF | b << 16)
pure("pack_lh_b32_b16", "u32 u32 u32", lambda a, b: a & 0xFFFF | b & 0xFFFF0000)
pure("pack_hh_b32_b16", "u32 u32 u32", lambda a, b: a >> 16 | b & 0xFFFF0000)
pure("flbit_i32", "i32 i32", lambda a: first_unlike_sign(a, 32))
pure("flbit_i32_i64", "i32 i64", lambda a: first_unlike_sign(a, 64))
pure("sext_i32_i8", "i32 u32", lambda a: signed(a, 8))
pure("sext_i32_i16", "i32 u32", lambda a: signed(a, 16))
tested("abs_i32", "i32 i32", abs)
tested("absdiff_i32", "i32 i32 i32", lambda a, b: abs(signed(a - b, 32)))
condition("cmp_eq_u64", "u64 u64", operator.eq)
condition("cmp_lg_u64", "u64 u64", operator.ne)
