"""Operands, modifiers and floating-point modes of the vector ALU."""

import itertools

import numpy as np
import pytest

from tests.support import isa
from tests.support.isa import lanes
from tests.support.isa.numbers import bits_of, flushed, rounded, signed, value_of
from tests.support.isa.scalar import bit_field

SELECTORS = {f"BYTE_{n}": (8 * n, 8) for n in range(4)}
SELECTORS |= {"WORD_0": (0, 16), "WORD_1": (16, 16), "DWORD": (0, 32)}
FLUSHING = {"float_denorm_mode_32": 0}


def unit(value):
    return min(value, 1) if value > 0 else 0


def half(word, high):
    return value_of(word >> 16 * high, "f16")


def into_half(word, high, bits):
    return word & 0xFFFF | bits % 2**16 << 16 if high else word & 0xFFFF0000 | bits % 2**16


# A function's last argument is the old destination.
CASES = [
    ("v_add_f32 v0, -v2, |v4|", "f32 f32 f32", lambda a, b, d: -a + abs(b)),
    ("v_mul_f32 v0, -|v2|, v4 clamp", "f32 f32 f32", lambda a, b, d: unit(-abs(a) * b)),
    ("v_add_f16 v0, -v2, |v4| clamp", "f16 f16 f16", lambda a, b, d: unit(-a + abs(b))),
    ("v_add_f64 v[0:1], -v[2:3], |v[4:5]|", "f64 f64 f64", lambda a, b, d: -a + abs(b)),
    ("v_mul_f64 v[0:1], v[2:3], -4.0 clamp", "f64 f64", lambda a, d: unit(a * -4)),
    ("v_add_f32 v0, v2, v4 mul:2", "f32 f32 f32", lambda a, b, d: a + b),  # not in IEEE mode
    ("v_add_f32 v0, 0x40490fdb, v2", "f32 f32", lambda a, d: a + rounded(np.pi, "f32")),
    ("v_add_f32 v0, 1, v2", "f32 f32", lambda a, d: a + 2.0**-149),
    ("v_mul_f16 v0, 0.5, v2", "f16 f16", lambda a, d: a / 2),
    ("v_mul_f16 v0, 0x4200, v2", "f16 f16", lambda a, d: a * 3),
    ("v_floor_f64 v[0:1], 0x40090000", "f64", lambda d: 3),
    ("v_lshlrev_b64 v[0:1], v2, -1", "u64 u32", lambda a, d: -1 << a % 64),
    ("v_add_u16 v0, -3, v2", "u16 u16", lambda a, d: a - 3),
    ("v_pk_add_u16 v0, v2, 3", "u32 u32", lambda a, d: into_half(a, 0, a + 3)),
    (
        "v_pk_add_u16 v0, v2, 3 op_sel_hi:[1,0]",
        "u32 u32",
        lambda a, d: (a + 3) % 2**16 | (a >> 16) + 3 << 16,
    ),
    (
        "v_madmk_f32 v0, v2, 0x41000000, v4",
        "f32 f32 f32",
        lambda a, b, d: flushed(flushed(flushed(a) * 8) + flushed(b)),
    ),
    (
        "v_madak_f32 v0, v2, v4, 0x41000000",
        "f32 f32 f32",
        lambda a, b, d: flushed(flushed(a) * flushed(b)) + 8,
    ),
    ("v_fma_mix_f32 v0, v2, 2.0, 1.0 op_sel_hi:[1,1,0]", "f32 f16", lambda a, d: a * 2 + 1),
    (
        "v_mad_u16 v0, v2, v4, v6 op_sel:[1,0,1,1]",
        "u32 u32 u16 u32",
        lambda a, b, c, d: into_half(d, 1, (a >> 16) * b + (c >> 16)),
    ),
    (
        "v_pack_b32_f16 v0, -v2, |v4| op_sel:[1,0,0]",
        "u32 u32 u16",
        lambda a, b, d: a >> 16 ^ 0x8000 | (b & 0x7FFF) << 16,
    ),
    (
        "v_dot2_f32_f16 v0, v2, 2.0, 0 op_sel_hi:[1,0,1] neg_hi:[1,0,0]",
        "f32 u32",
        lambda a, d: 2 * half(a, 0) - 2 * half(a, 1) + 0,
    ),
    ("v_cvt_f32_f16_sdwa v0, -|v2| src0_sel:WORD_1", "f32 u32", lambda a, d: -abs(half(a, 1))),
    (
        "v_cvt_f16_i16_sdwa v0, sext(v2) dst_sel:WORD_1 dst_unused:UNUSED_PRESERVE src0_sel:BYTE_1",
        "u32 u32",
        lambda a, d: into_half(d, 1, bits_of(signed(a >> 8, 8), "f16")),
    ),
    (
        "v_lshrrev_b16_sdwa v0, 4, sext(v2) dst_unused:UNUSED_PAD src1_sel:BYTE_3",
        "u16 u32",
        lambda a, d: signed(a >> 24, 8) % 2**16 >> 4,
    ),
    (
        "v_ashrrev_i16_sdwa v0, 4, v2 dst_unused:UNUSED_PAD src1_sel:WORD_1",
        "i16 i32",
        lambda a, d: a >> 20,
    ),
    ("v_accvgpr_write_b32 a255, v2\nv_accvgpr_read_b32 v0, a255", "u32 u32", lambda a, d: a),
]


@pytest.mark.parametrize(("snippet", "kinds", "function"), CASES, ids=[case[0] for case in CASES])
def test_operands_and_modifiers(card, snippet, kinds, function):
    result, *kinds = kinds.split()
    before = lanes.filled(kinds)
    rows = lanes.values(before, [*kinds, "u32"], [*lanes.SOURCES[: len(kinds)], 0])
    lanes.assert_result(before, card.run(snippet, before), result, [function(*row) for row in rows])


def test_scalar_registers_as_sources(card):
    before = lanes.filled(["u32", "u64"])
    low, high = (np.repeat(before["s"][:, n], 64).tolist() for n in (4, 5))
    rows = list(zip(lanes.read(before, 2), low, high, strict=True))
    for snippet, kind, function in [
        ("v_sub_u32 v0, s4, v2", "u32", lambda v, low, high: low - v),
        ("v_add3_u32 v0, v2, s5, s5", "u32", lambda v, low, high: v + 2 * high),
        (
            "v_lshrrev_b64 v[0:1], v2, s[4:5]",
            "u64",
            lambda v, low, high: (high << 32 | low) >> v % 64,
        ),
        (
            "v_or_b32_sdwa v0, v2, s5 src1_sel:BYTE_2",
            "u32",
            lambda v, low, high: v | high >> 16 & 255,
        ),
    ]:
        results = [function(*row) for row in rows]
        lanes.assert_result(before, card.run(snippet, before), kind, results, snippet)


def test_a_result_may_overlap_its_sources(card):
    before = isa.waves()
    results = [value << 4 for value in lanes.read(before, 1, "u64")]
    lanes.assert_result(before, card.run("v_lshlrev_b64 v[0:1], 4, v[1:2]", before), "u64", results)


def test_a_mask_selects(card):
    before = lanes.filled(["u32", "u32"])
    rows = np.array(lanes.values(before, ["u32", "u32"]))
    by_vcc = np.where(isa.lanes_of(before["vcc"]).ravel(), rows[:, 1], rows[:, 0])
    lanes.assert_result(before, card.run("v_cndmask_b32 v0, v2, v4, vcc", before), "u32", by_vcc)
    chosen = isa.lanes_of(before["s"][:, 8:10].copy().view("u8")).ravel()
    by_pair = np.where(chosen, rows[:, 1] & 0x7FFFFFFF, rows[:, 0] ^ 0x80000000)
    after = card.run("v_cndmask_b32 v0, -v2, |v4|, s[8:9]", before, settings=FLUSHING)
    lanes.assert_result(before, after, "u32", by_pair)


@pytest.mark.parametrize("selector", SELECTORS)
def test_sdwa_selects_and_places(card, selector):
    offset, size = SELECTORS[selector]
    before = isa.waves()
    rows = lanes.values(before, ["u32"] * 3, [2, 4, 0])
    field = (1 << size) - 1 << offset
    snippet = f"v_sub_u32_sdwa v0, v2, sext(v4) src0_sel:{selector} src1_sel:{selector}"
    results = [
        bit_field(a, offset, size, "u") - bit_field(b, offset, size, "i") for a, b, _ in rows
    ]
    lanes.assert_result(before, card.run(snippet, before), "u32", results)
    for unused, place in {
        "PAD": lambda value, old: value << offset & field,
        "SEXT": lambda value, old: signed(value, size) << offset,
        "PRESERVE": lambda value, old: value << offset & field | old & ~field,
    }.items():
        after = card.run(
            f"v_mov_b32_sdwa v0, v2 dst_sel:{selector} dst_unused:UNUSED_{unused}", before
        )
        lanes.assert_result(before, after, "u32", [place(a, old) for a, _, old in rows], unused)


def test_sdwa_in_a_comparison(card):
    before = isa.waves()
    after = card.run(
        "v_cmp_lt_i16_sdwa s[8:9], sext(v2), v4 src0_sel:BYTE_1 src1_sel:BYTE_3", before
    )
    flags = [signed(a >> 8, 8) < b >> 24 for a, b in lanes.values(before, ["u32"] * 2)]
    expected = before.copy()
    expected["s"][0, 8:10] = isa.halves(isa.mask_of(flags))
    isa.assert_same(after, expected)


@pytest.mark.parametrize(("mode", "by_register"), list(itertools.product(range(4), [False, True])))
def test_denormals_are_flushed_as_the_mode_says(card, mode, by_register):
    source, result = (np.float64 if mode & bit else flushed for bit in (1, 2))
    before = lanes.filled(["f32", "f32"])
    if by_register:
        after = card.run(f"s_setreg_imm32_b32 hwreg(1, 4, 2), {mode}\nv_mul_f32 v0, v2, v4", before)
    else:
        after = card.run("v_mul_f32 v0, v2, v4", before, settings={"float_denorm_mode_32": mode})
    results = [result(source(a) * source(b)) for a, b in lanes.values(before, ["f32", "f32"])]
    lanes.assert_result(before, after, "f32", results)


@pytest.mark.parametrize(("modifier", "factor"), [("mul:2", 2), ("mul:4", 4), ("div:2", 0.5)])
def test_the_output_modifier_outside_ieee_mode(card, modifier, factor):
    before = isa.waves()
    lanes.write(before, 2, "u32", [bits_of(lane, "f32") for lane in range(64)])
    after = card.run(
        f"v_add_f32 v0, v2, 1.0 {modifier}", before, settings=FLUSHING | {"ieee_mode": 0}
    )
    lanes.assert_result(before, after, "f32", (isa.LANES + 1) * factor)


def test_the_mode_can_be_read_and_written(card):
    snippet = "s_mov_b32 s2, 2\ns_setreg_b32 hwreg(1, 4, 2), s2\ns_getreg_b32 s0, hwreg(1)"
    assert card.run(snippet, isa.waves())["s"][0, 0] == 0b11_1110_0000


@pytest.mark.parametrize(
    ("settings", "snippet"),
    [
        ({"float_round_mode_32": 3}, "v_add_f32 v0, v2, v4"),
        ({"float_round_mode_16_64": 1}, "v_cvt_f16_f32 v0, v2"),
        ({"float_denorm_mode_16_64": 0}, "v_add_f64 v[0:1], v[2:3], v[4:5]"),
        ({"fp16_overflow": 1}, "v_pk_add_f16 v0, v2, v4"),
    ],
)
def test_a_mode_that_is_not_emulated_stops_only_what_it_affects(card, settings, snippet):
    card.run("v_add_u32 v0, v2, v4", isa.waves(), settings=settings)
    with pytest.raises(isa.Fault, match=f"mode .* is not emulated .{snippet.split()[0]} "):
        card.run(snippet, isa.waves(), settings=settings)


def test_registers_can_be_indexed(card):
    snippet = """
        s_set_gpr_idx_on 3, gpr_idx(SRC0)
        v_mov_b32 v0, v10
        s_set_gpr_idx_idx 5
        v_mov_b32 v1, v10
        s_set_gpr_idx_on 2, gpr_idx(DST)
        v_mov_b32 v20, v10
        s_set_gpr_idx_off
        v_mov_b32 v2, v10
    """
    before = isa.waves()
    expected = before["v"][0].copy()
    expected[[0, 1, 22, 2]] = expected[[13, 15, 10, 10]]
    assert (card.run(snippet, before)["v"][0] == expected).all()
