"""The vector ALU's instructions, each on edge values and random ones."""

import operator
from fractions import Fraction

import numpy as np
import pytest

from tests.support import isa
from tests.support.isa import lanes
from tests.support.isa.lanes import RESULT, SOURCES, register
from tests.support.isa.numbers import bits_of, fma, rounded, saturated, value_of, width
from tests.support.isa.vector import DEFINITIONS, PACKED


@pytest.mark.parametrize("name", DEFINITIONS)
def test_an_instruction_follows_its_definition(card, name):
    definition = DEFINITIONS[name]
    result, *kinds = definition.kinds
    numbers = (*SOURCES[:2], RESULT) if definition.accumulates else SOURCES
    before = lanes.filled(kinds, numbers)
    named = [result, *kinds[: len(kinds) - definition.accumulates]]
    text = f"{name} {', '.join(map(register, (RESULT, *SOURCES), named))}"
    exact = [definition.function(*sources) for sources in lanes.values(before, kinds, numbers)]
    forms = {text: exact}
    if definition.clamps:
        forms[f"{text} clamp"] = [saturated(value, result) for value in exact]
    for form, values in forms.items():
        after = card.run(form, before)
        bits = [
            lanes.expected_bits(value, result, found, definition.approximate)
            | (old & 0xFFFF0000 if definition.keeps_high_half else 0)
            for value, found, old in zip(
                values, lanes.read(after, RESULT, result), lanes.read(before, RESULT), strict=True
            )
        ]
        isa.assert_same(after, lanes.with_result(before, result, bits), form)


def packed_results(definition, before, after, select, numbers=SOURCES, finish=lambda value: value):
    """`select(half, place, word)` gives the bits of a source for one half of the result."""
    result, *kinds = definition.kinds
    columns = [lanes.read(before, number) for number in numbers[: len(kinds)]]
    words = []
    for found, *sources in zip(lanes.read(after, RESULT), *columns, strict=True):
        word = 0
        for half in (0, 1):
            bits = [select(half, place, source) for place, source in enumerate(sources)]
            value = finish(definition.function(*map(value_of, bits, kinds)))
            word |= lanes.expected_bits(value, result, found >> 16 * half) << 16 * half
        words.append(word)
    return lanes.with_result(before, "u32", words)


def own_half(half, place, word):
    return word >> 16 * half


@pytest.mark.parametrize("name", PACKED)
def test_a_packed_instruction_treats_each_half(card, name):
    definition = PACKED[name]
    result, *kinds = definition.kinds
    before = lanes.filled(kinds)
    text = f"{name} v0, {', '.join(map(register, SOURCES, kinds))}"
    after = card.run(text, before)
    isa.assert_same(after, packed_results(definition, before, after, own_half))
    if definition.clamps:
        after = card.run(f"{text} clamp", before)
        expected = packed_results(
            definition, before, after, own_half, finish=lambda value: saturated(value, result)
        )
        isa.assert_same(after, expected)


def test_packed_sources_are_selected_and_negated(card):
    selected, negated = [(1, 0, 1), (0, 0, 1)], [(1, 0, 0), (0, 1, 1)]
    before = lanes.filled(["f16"] * 3)
    modifiers = "op_sel:[1,0,1] op_sel_hi:[0,0,1] neg_lo:[1,0,0] neg_hi:[0,1,1]"
    after = card.run(f"v_pk_fma_f16 v0, v2, v4, v6 {modifiers}", before)

    def select(half, place, word):
        return word >> 16 * selected[half][place] ^ 0x8000 * negated[half][place]

    isa.assert_same(after, packed_results(PACKED["v_pk_fma_f16"], before, after, select))


def test_packed_fmac_accumulates(card):
    numbers = (2, 4, RESULT)
    before = lanes.filled(["f16"] * 3, numbers)
    after = card.run("v_pk_fmac_f16 v0, v2, v4", before)
    isa.assert_same(after, packed_results(PACKED["v_pk_fma_f16"], before, after, own_half, numbers))


def test_a_half_fma_rounds_once(card):
    # 2049 + 2**-24 is just above the middle between two halves. A float would lose the difference.
    before = isa.waves()
    before["v"][0, 2:5] = [[bits_of(value, "f16")] for value in (3, 683, 2**-24)]
    after = card.run("v_fma_f16 v0, v2, v3, v4", before)
    assert value_of(after["v"][0, 0, 0], "f16") == 2050


@pytest.mark.parametrize(
    ("name", "shift"), [("mix_f32", None), ("mixlo_f16", 0), ("mixhi_f16", 16)]
)
def test_mixed_precision(card, name, shift):
    before = lanes.filled(["f16", "f32", "f16"])
    after = card.run(f"v_fma_{name} v0, -v2, |v4|, v6 op_sel:[0,0,1] op_sel_hi:[1,0,1]", before)
    sums = [
        rounded(fma(-a, abs(b), value_of(c >> 16, "f16")), "f32")
        for a, b, c in lanes.values(before, ["f16", "f32", "u32"])
    ]
    if shift is None:
        lanes.assert_result(before, after, "f32", sums)
        return
    words = [
        lanes.expected_bits(value, "f16", found >> shift) << shift | old & 0xFFFF0000 >> shift
        for value, found, old in zip(sums, lanes.read(after, 0), lanes.read(before, 0), strict=True)
    ]
    lanes.assert_result(before, after, "u32", words)


CARRIES = {
    "v_add_co_u32 v0, {out}, v2, v4": lambda a, b, carry: a + b,
    "v_sub_co_u32 v0, {out}, v2, v4": lambda a, b, carry: a - b,
    "v_subrev_co_u32 v0, {out}, v2, v4": lambda a, b, carry: b - a,
    "v_addc_co_u32 v0, {out}, v2, v4, vcc": lambda a, b, carry: a + b + carry,
    "v_subb_co_u32 v0, {out}, v2, v4, vcc": lambda a, b, carry: a - b - carry,
    "v_subbrev_co_u32 v0, {out}, v2, v4, vcc": lambda a, b, carry: b - a - carry,
}


def with_mask(expected, out, flags):
    """An idle lane's bit is zero."""
    masks = isa.mask_of(np.array(flags, bool).reshape(-1, 64)) & expected["exec"]
    if out == "vcc":
        expected["vcc"] = masks
    else:
        expected["s"][:, 8], expected["s"][:, 9] = isa.halves(masks)
    return masks


@pytest.mark.parametrize("out", ["vcc", "s[8:9]"])
@pytest.mark.parametrize("text", CARRIES)
def test_carries(card, text, out):
    before = lanes.filled(["u32", "u32"])
    carries = isa.lanes_of(before["vcc"]).ravel().tolist()
    exact = [
        CARRIES[text](a, b, carry)
        for (a, b), carry in zip(lanes.values(before, ["u32"] * 2), carries, strict=True)
    ]
    expected = lanes.with_result(before, "u32", [bits_of(value, "u32") for value in exact])
    with_mask(expected, out, [value >> 32 for value in exact])
    isa.assert_same(card.run(text.format(out=out), before), expected)


@pytest.mark.parametrize("sign", "ui")
def test_the_wide_multiply_add(card, sign):
    kinds = [f"{sign}32", f"{sign}32", f"{sign}64"]
    before = lanes.filled(kinds)
    exact = [a * b + c for a, b, c in lanes.values(before, kinds)]
    expected = lanes.with_result(before, "u64", [bits_of(value, "u64") for value in exact])
    with_mask(expected, "s[8:9]", [value >> 64 & 1 for value in exact])
    after = card.run(f"v_mad_{sign}64_{sign}32 v[0:1], s[8:9], v2, v4, v[6:7]", before)
    isa.assert_same(after, expected)


INTEGER_CONDITIONS = {"f": lambda a, b: False, "t": lambda a, b: True} | {
    name: getattr(operator, name) for name in ("lt", "eq", "le", "gt", "ne", "ge")
}
ORDERED = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq")} | {
    "lg": lambda a, b: a < b or a > b
}
FLOAT_CONDITIONS = {
    **ORDERED,
    **{f"n{name}": lambda a, b, holds=holds: not holds(a, b) for name, holds in ORDERED.items()},
    "f": lambda a, b: False,
    "tru": lambda a, b: True,
    "o": lambda a, b: a == a and b == b,
    "u": lambda a, b: a != a or b != b,
}


@pytest.mark.parametrize("kind", [f"{sign}{size}" for sign in "uif" for size in (16, 32, 64)])
def test_comparisons(card, kind):
    before = lanes.filled([kind, kind])
    pairs = lanes.values(before, [kind, kind])
    for name, holds in (FLOAT_CONDITIONS if kind[0] == "f" else INTEGER_CONDITIONS).items():
        operands = f"{name}_{kind} {{}}, {register(2, kind)}, {register(4, kind)}"
        flags, expected = [holds(*pair) for pair in pairs], before.copy()
        with_mask(expected, "vcc", flags)
        expected["exec"] = with_mask(expected, "s[8:9]", flags)
        snippet = f"v_cmp_{operands}\nv_cmpx_{operands}".format("vcc", "s[8:9]")
        isa.assert_same(card.run(snippet, before), expected, name)


@pytest.mark.parametrize("kind", ["f16", "f32", "f64"])
def test_classes(card, kind):
    info = np.finfo(f"f{width(kind) // 8}")
    sizes = [0.0, float(info.smallest_subnormal), float(info.smallest_normal), np.inf]
    numbers = [bits_of(value, kind) for value in [*(-size for size in reversed(sizes)), *sizes]]
    one_of_each = [bits_of(np.inf, kind) + 1, bits_of(np.nan, kind), *numbers]
    before = isa.waves(10)
    classes = np.arange(640) % 10
    lanes.write(before, 2, kind, np.array(one_of_each, "u8")[classes])
    before["v"][:, 4] = 1 << np.arange(10)[:, None]
    expected = before.copy()
    expected["exec"] = with_mask(expected, "vcc", classes == np.arange(640) // 64)
    after = card.run(f"v_cmpx_class_{kind} vcc, {register(2, kind)}, v4", before)
    isa.assert_same(after, expected)


# As the compiler writes a division of v2 by v4.
DIVISIONS = {
    "f32": """
        v_div_scale_f32 v10, s[8:9], v4, v4, v2
        v_div_scale_f32 v11, vcc, v2, v4, v2
        v_rcp_f32 v12, v10
        v_fma_f32 v13, -v10, v12, 1.0
        v_fmac_f32 v12, v13, v12
        v_mul_f32 v13, v11, v12
        v_fma_f32 v14, -v10, v13, v11
        v_fmac_f32 v13, v14, v12
        v_fma_f32 v10, -v10, v13, v11
        v_div_fmas_f32 v10, v10, v12, v13
        v_div_fixup_f32 v0, v10, v4, v2
    """,
    "f64": """
        v_div_scale_f64 v[10:11], s[8:9], v[4:5], v[4:5], v[2:3]
        v_rcp_f64 v[12:13], v[10:11]
        v_fma_f64 v[14:15], -v[10:11], v[12:13], 1.0
        v_fma_f64 v[12:13], v[12:13], v[14:15], v[12:13]
        v_div_scale_f64 v[14:15], vcc, v[2:3], v[4:5], v[2:3]
        v_fma_f64 v[16:17], -v[10:11], v[12:13], 1.0
        v_fma_f64 v[12:13], v[12:13], v[16:17], v[12:13]
        v_mul_f64 v[16:17], v[14:15], v[12:13]
        v_fma_f64 v[10:11], -v[10:11], v[16:17], v[14:15]
        v_div_fmas_f64 v[10:11], v[10:11], v[12:13], v[16:17]
        v_div_fixup_f64 v[0:1], v[10:11], v[4:5], v[2:3]
    """,
    "f16": """
        v_cvt_f32_f16 v10, v2
        v_cvt_f32_f16 v11, v4
        v_rcp_f32 v12, v11
        v_mul_f32 v13, v10, v12
        v_mad_f32 v14, -v11, v13, v10
        v_mac_f32 v13, v14, v12
        v_cvt_f16_f32 v13, v13
        v_div_fixup_f16 v0, v13, v4, v2
    """,
}


@pytest.mark.parametrize("kind", DIVISIONS)
def test_the_steps_of_a_division_give_the_exact_quotient(card, kind):
    before = lanes.filled([kind, kind])
    before["exec"] = isa.ALL_LANES
    found = [
        bits % 2 ** width(kind) for bits in lanes.read(card.run(DIVISIONS[kind], before), 0, kind)
    ]
    pairs = lanes.values(before, [kind, kind])
    assert found == [
        lanes.expected_bits(a / b, kind, bits) for (a, b), bits in zip(pairs, found, strict=True)
    ]


def test_the_segments_of_two_over_pi(card):
    def arctangent_of_inverse(x):
        return sum((-1) ** n * (1 << 1400) // ((2 * n + 1) * x ** (2 * n + 1)) for n in range(320))

    pi = Fraction(16 * arctangent_of_inverse(5) - 4 * arctangent_of_inverse(239), 1 << 1400)
    cases = [(exponent, segment) for exponent in range(1007, 2047, 33) for segment in (0, 2)]
    before, expected = isa.waves(), []
    lanes.write(before, 2, "u64", [exponent << 52 for exponent, _ in cases])
    lanes.write(before, 4, "u32", [segment for _, segment in cases])
    for exponent, segment in cases:
        end = 53 * (segment + 1) + max(exponent - 1077, 0)
        digits = int(2 / pi * 2**end) % 2**53
        expected.append(Fraction(digits, 2**end) * 2 ** (128 if exponent >= 1968 else 0))
    after = card.run("v_trig_preop_f64 v[0:1], v[2:3], v4", before)
    lanes.assert_result(before, after, "f64", expected)
