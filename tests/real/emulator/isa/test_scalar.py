"""The scalar ALU, branches and scalar loads."""

import numpy as np
import pytest

from tests.support import isa
from tests.support.isa.numbers import bits_of, samples, signed, value_of, width
from tests.support.isa.scalar import DEFINITIONS, LOGIC, RELATIONS


def pair(waves, number):
    return waves["s"][:, number : number + 2].copy().view("u8")[:, 0]


def put(waves, number, kind, bits):
    low, high = isa.halves(bits)
    waves["s"][:, number] = low
    if width(kind) == 64:
        waves["s"][:, number + 1] = high


@pytest.mark.parametrize("name", DEFINITIONS)
def test_an_instruction_follows_its_definition(card, name):
    (result, *kinds), function = DEFINITIONS[name]
    before = isa.waves(384)
    columns = [column[:384] for column in samples(kinds)]
    for place, (kind, column) in enumerate(zip(kinds, columns, strict=True)):
        put(before, 2 + 2 * place, kind, column)
    operands = [
        f"s[{2 * place}:{2 * place + 1}]" if width(kind) == 64 else f"s{2 * place}"
        for place, kind in enumerate([result, *kinds])
        if kind != "-"
    ]
    answers = [
        function(*map(value_of, sources, kinds), d=int(old), scc=int(scc))
        for old, scc, *sources in zip(pair(before, 0), before["scc"], *columns, strict=True)
    ]
    expected = before.copy()
    expected["scc"] = [bool(scc) for _, scc in answers]
    if result != "-":
        put(expected, 0, result, [bits_of(value, result) for value, _ in answers])
    isa.assert_same(card.run(f"{name} {', '.join(operands)}", before), expected)


@pytest.mark.parametrize("constant", [7, 0x8001])
def test_instructions_with_a_16_bit_constant(card, constant):
    olds = [0, 7, 0x8001, 0xFFFF8001, 0x7FFFFFFF, 0x80000000, 8, 6]
    before = isa.waves(len(olds))
    before["s"][:, 0], before["scc"] = olds, [0, 1] * 4
    k = signed(constant, 16)
    definitions = {
        "s_movk_i32": lambda d, scc: (k, scc),
        "s_cmovk_i32": lambda d, scc: (k if scc else d, scc),
        "s_mulk_i32": lambda d, scc: (d * k, scc),
        "s_addk_i32": lambda d, scc: (d + k, signed(d + k, 32) != signed(d, 32) + k),
    }
    for name, holds in RELATIONS.items():
        definitions[f"s_cmpk_{name}_i32"] = lambda d, _, holds=holds: (d, holds(signed(d, 32), k))
        definitions[f"s_cmpk_{name}_u32"] = lambda d, _, holds=holds: (d, holds(d, constant))
    for name, function in definitions.items():
        values, sccs = zip(*map(function, olds, before["scc"].tolist()), strict=True)
        expected = before.copy()
        expected["s"][:, 0], expected["scc"] = [bits_of(value, "u32") for value in values], sccs
        isa.assert_same(card.run(f"{name} s0, {constant:#x}", before), expected, name)


ON_EXEC = {f"{name}_saveexec": function for name, function in LOGIC.items()} | {
    "andn1_saveexec": lambda a, b: ~a & b,
    "orn1_saveexec": lambda a, b: ~a | b,
    "andn1_wrexec": lambda a, b: ~a & b,
    "andn2_wrexec": lambda a, b: a & ~b,
}


@pytest.mark.parametrize("name", ON_EXEC)
def test_an_instruction_on_the_exec_mask(card, name):
    before = isa.waves(256)
    source, before["exec"] = (column[:256] for column in samples(["u64", "u64"]))
    put(before, 2, "u64", source)
    expected = before.copy()
    expected["exec"] = ON_EXEC[name](source, before["exec"])
    expected["scc"] = expected["exec"] != 0
    put(expected, 0, "u64", (before if name.endswith("saveexec") else expected)["exec"])
    isa.assert_same(card.run(f"s_{name}_b64 s[0:1], s[2:3]", before), expected)


@pytest.mark.parametrize(
    ("snippet", "value"),
    [
        ("s_mov_b64 s[0:1], 64", 64),
        ("s_mov_b64 s[0:1], -16", 2**64 - 16),
        ("s_mov_b64 s[0:1], 0x87654321", 0x87654321),
        ("s_ashr_i64 s[0:1], 0x87654321, 0", 0xFFFFFFFF_87654321),
        ("s_mov_b64 s[0:1], -2.0", 0xC0000000_00000000),
        ("s_mov_b64 s[0:1], 0.15915494309189532", 0x3FC45F30_6DC9C882),
        ("s_mov_b32 s0, 0.15915494\ns_mov_b32 s1, -0.5", 0xBF000000_3E22F983),
        ("s_cmp_eq_u32 0, 0\ns_mov_b32 s0, src_scc\ns_mov_b32 s1, 0", 1),
        ("s_mov_b64 s[0:1], src_shared_base", 1 << 48),
        ("s_mov_b64 s[0:1], src_private_base", 2 << 48),
        ("s_getreg_b32 s0, hwreg(15, 16, 16)\ns_getreg_b32 s1, hwreg(15, 0, 16)", 2 << 32 | 1),
        ("s_mov_b64 s[6:7], 9\ns_mov_b32 m0, 4\ns_movrels_b64 s[0:1], s[2:3]", 9),
        ("s_mov_b32 s0, 1\ns_mov_b32 m0, 1\ns_movreld_b32 s0, 5", 5 << 32 | 1),
    ],
)
def test_constants_and_special_operands(card, snippet, value):
    assert pair(card.run(snippet, isa.waves()), 0)[0] == value


@pytest.mark.parametrize(
    ("condition", "register", "if_set"),
    [
        *(("scc0", "scc", False), ("scc1", "scc", True)),
        *(("vccz", "vcc", False), ("vccnz", "vcc", True)),
        *(("execz", "exec", False), ("execnz", "exec", True)),
    ],
)
def test_a_conditional_branch(card, condition, register, if_set):
    before = isa.waves(2)
    before[register] = [0, 1 if register == "scc" else 1 << 63]
    after = card.run(f"s_mov_b32 s0, 1\ns_cbranch_{condition} on\ns_mov_b32 s0, 0\non:", before)
    assert after["s"][:, 0].tolist() == [not if_set, if_set]


def test_a_long_loop_with_calls(card):
    snippet = """
        s_mov_b64 s[0:1], 0
        s_branch loop
    add_count:
        s_add_u32 s0, s0, s1
        s_setpc_b64 s[30:31]
    loop:
        s_call_b64 s[30:31], add_count
        s_getpc_b64 s[4:5]
    here:
        s_sub_u32 s4, s4, here - add_count
        s_subb_u32 s5, s5, 0
        s_swappc_b64 s[30:31], s[4:5]
        s_add_u32 s1, s1, 1
        s_cmpk_lt_u32 s1, 3000
        s_cbranch_scc1 loop
    """
    assert card.run(snippet, isa.waves())["s"][0, 0] == 2 * sum(range(3000))


@pytest.mark.parametrize(
    ("suffix", "destination", "offset", "first"),
    [
        ("", "s16", "0", 8),
        ("x2", "s[16:17]", "-8", 6),
        ("x4", "s[16:19]", "s4", 11),
        ("x8", "s[16:23]", "s4 offset:16", 15),
        ("x16", "s[16:31]", "0x23", 16),
    ],
)
def test_a_scalar_load(card, suffix, destination, offset, first):
    memory, before = np.arange(100, 132, dtype="u4"), isa.waves()
    put(before, 2, "u64", isa.address(memory[8:]))
    before["s"][0, 4] = 12
    count = int(suffix[1:] or 1)
    expected = before.copy()
    expected["s"][0, 16:][:count] = memory[first:][:count]
    snippet = f"s_load_dword{suffix} {destination}, s[2:3], {offset}"
    isa.assert_same(card.run(snippet, before, memory=[memory]), expected)


@pytest.mark.parametrize("clock", ["s_memtime", "s_memrealtime"])
def test_a_clock_advances(card, clock):
    wait = f"{clock} s[0:1]\nagain: {clock} s[2:3]\ns_cmp_eq_u32 s0, s2\ns_cbranch_scc1 again"
    after = card.run(wait, isa.waves())
    assert pair(after, 2) > pair(after, 0)
