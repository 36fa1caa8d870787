"""Loads and stores in global, local and scratch memory."""

import numpy as np
import pytest

from tests.support import isa
from tests.support.isa import LANES, lanes
from tests.support.isa.memory import LDS, SCRATCH, SIZE, SOME_LANES, Scene, registers
from tests.support.isa.numbers import bits_of, width

# By the names in FLAT and MUBUF, and in DS: the bytes, and the register that they make.
LOADS = {
    ("ubyte", "u8"): ("u8", lambda value: value),
    ("sbyte", "i8"): ("i8", lambda value: value),
    ("ushort", "u16"): ("u16", lambda value: value),
    ("sshort", "i16"): ("i16", lambda value: value),
    ("dword", "b32"): ("u32", lambda value: value),
    ("dwordx2", "b64"): ("u64", lambda value: value),
    ("dwordx3", "b96"): ("u96", lambda value: value),
    ("dwordx4", "b128"): ("u128", lambda value: value),
    # With ECC, the other half is cleared.
    ("ubyte_d16", "u8_d16"): ("u8", lambda value: value),
    ("sbyte_d16", "i8_d16"): ("i8", lambda value: value & 0xFFFF),
    ("short_d16", "u16_d16"): ("u16", lambda value: value),
    ("ubyte_d16_hi", "u8_d16_hi"): ("u8", lambda value: value << 16),
    ("sbyte_d16_hi", "i8_d16_hi"): ("i8", lambda value: value << 16),
    ("short_d16_hi", "u16_d16_hi"): ("u16", lambda value: value << 16),
}
# The bytes of the registers that are stored.
STORES = {
    ("byte", "b8"): slice(0, 1),
    ("short", "b16"): slice(0, 2),
    ("byte_d16_hi", "b8_d16_hi"): slice(2, 3),
    ("short_d16_hi", "b16_d16_hi"): slice(2, 4),
    ("dword", "b32"): slice(0, 4),
    ("dwordx2", "b64"): slice(0, 8),
    ("dwordx3", "b96"): slice(0, 12),
    ("dwordx4", "b128"): slice(0, 16),
}
# Each way to the byte at v2 + 20: where it leads, its load and its store. v[4:5] is v2 plus the
# flat address of that memory, and s[8:11] describe global memory.
WAYS = {
    "global": ("global", "global_load_{0} {r}, v[4:5], off", "global_store_{0} v[4:5], {r}, off"),
    "saddr": ("global", "global_load_{0} {r}, v2, s[8:9]", "global_store_{0} v2, {r}, s[8:9]"),
    "buffer": (
        "global",
        *(f"buffer_{v}_{{0}} {{r}}, v2, s[8:11], 0 offen" for v in ("load", "store")),
    ),
    "ds": ("lds", "ds_read_{1} {r}, v2", "ds_write_{1} v2, {r}"),
    "scratch": ("scratch", "scratch_load_{0} {r}, v2, off", "scratch_store_{0} v2, {r}, off"),
    "private buffer": (
        "scratch",
        *(f"buffer_{verb}_{{0}} {{r}}, v2, s[84:87], 0 offen" for verb in ("load", "store")),
    ),
    **{
        f"flat {space}": (space, "flat_load_{0} {r}, v[4:5]", "flat_store_{0} v[4:5], {r}")
        for space in ("global", "lds", "scratch")
    },
}


@pytest.mark.parametrize(("skew", "active"), [(0, isa.ALL_LANES), (1, SOME_LANES)])
@pytest.mark.parametrize("way", WAYS)
def test_loads(card, way, skew, active):
    space, load, _ = WAYS[way]
    scene = Scene(space, skew, active)
    snippet, expected, first = [], scene.before.copy(), 10
    for names, (kind, place) in LOADS.items():
        size = width(kind) // 8
        snippet.append(load.format(*names, r=registers(first, size)) + " offset:20")
        for lane in scene.active:
            value = place(scene.read(scene.places[lane], kind))
            for n in range(-(-size // 4)):
                expected["v"][0, first + n, lane] = bits_of(value >> 32 * n, "u32")
        first += -(-size // 4)
    isa.assert_same(scene.run(card, "\n".join(snippet)), expected)


@pytest.mark.parametrize(("skew", "active"), [(0, isa.ALL_LANES), (1, SOME_LANES)])
@pytest.mark.parametrize("way", WAYS)
def test_stores(card, way, skew, active):
    space, _, store = WAYS[way]
    for names, part in STORES.items():
        scene = Scene(space, skew, active)
        expected = scene.memory.copy()
        for lane in scene.active:
            data = scene.registers(10, 4, lane)[part]
            expected[scene.places[lane] :][: len(data)] = data
        scene.run(card, store.format(*names, r=registers(10, part.stop)) + " offset:20")
        assert (scene.memory == expected).all(), names


@pytest.mark.parametrize("size", [4, 8])
@pytest.mark.parametrize(("suffix", "stride"), [("", 1), ("st64", 64)])
def test_two_elements_of_lds_at_once(card, suffix, stride, size):
    scene, count, name = Scene("lds"), size // 4, f"2{suffix}_b{8 * size}"
    scene.before["v"][0, 2] = size * LANES
    offsets = (1, 5) if stride == 64 else (3, 255)
    expected, memory = scene.before.copy(), scene.memory.copy()
    for lane in scene.active:
        places = [size * (lane + stride * offset) for offset in offsets]
        old = np.concatenate([scene.memory[place:][:size] for place in places])
        expected["v"][0, 10:][: 2 * count, lane] = old.view("u4")
        for place, first in zip(places, (20, 30), strict=True):
            memory[place:][:size] = scene.registers(first, count, lane)
    where = f"offset0:{offsets[0]} offset1:{offsets[1]}"
    snippet = f"""
        ds_read{name} {registers(10, 2 * size)}, v2 {where}
        ds_write{name} v2, {registers(20, size)}, {registers(30, size)} {where}
    """
    isa.assert_same(scene.run(card, snippet), expected)
    assert (scene.memory == memory).all()


def test_negative_offsets(card):
    scene = Scene("global")
    scene.before["v"][0, 2] = 4 * LANES + 100
    after = scene.run(card, "global_load_dword v0, v2, s[8:9] offset:-100")
    lanes.assert_result(scene.before, after, "u32", scene.memory.view("u4")[:64])


def test_a_buffer_ends_dword_by_dword(card):
    scene = Scene("global", active=isa.ALL_LANES)
    scene.before["s"][0, [4, 10]] = 8, 8 + 4 + 16 * 10 + 8  # in the middle of lane 10's access
    scene.before["v"][0, 2] = [*(16 * LANES[:-1]), 2**32 - 4]  # an offset does not wrap around
    words = scene.memory.view("u4")
    loaded = np.where(np.arange(256) < 42, words[3:259], 0).reshape(64, 4).T
    stored = words.copy()
    stored[3:45] = scene.before["v"][0, 20:24].T.ravel()[:42]
    where = "v2, s[8:11], s4 offen offset:4"
    after = scene.run(
        card, f"buffer_load_dwordx4 v[10:13], {where}\nbuffer_store_dwordx4 v[20:23], {where}"
    )
    assert (after["v"][0, 10:14] == loaded).all()
    assert (words == stored).all()


def test_lds_reads_zero_past_its_end_and_wraps_its_offset(card):
    scene = Scene("lds", active=isa.ALL_LANES)
    scene.before["v"][0, 2] = [2**32 - 8, *(SIZE - 8 + 4 * LANES[1:] - 8)]
    words = scene.memory.view("u4").copy()
    after = scene.run(card, "ds_read_b32 v0, v2 offset:8\nds_write_b32 v2, v0 offset:8")
    lanes.assert_result(scene.before, after, "u32", [words[0], words[-1], *[0] * 62])
    assert (scene.memory.view("u4") == words).all()


def test_a_load_into_lds(card):
    scene = Scene("lds")
    scene.before["m0"] = 1000
    expected = scene.memory.copy()
    for lane in scene.active:
        expected[1020 + 4 * lane :][:4] = scene.memory[scene.places[lane] :][:4]
    after = scene.run(card, "buffer_load_dword v2, s[8:11], 0 offen offset:20 lds")
    isa.assert_same(after, scene.before)
    assert (scene.memory == expected).all()


def test_one_flat_access_may_reach_all_three_memories(card):
    scene = Scene("global", active=isa.ALL_LANES)
    bases = np.array([isa.address(scene.memory), LDS, SCRATCH])[LANES % 3]
    lanes.write(scene.before, 4, "u64", bases + np.where(LANES % 3 == 2, 8, 8 * LANES))
    scene.before["v"][0, 2] = 8 * LANES
    snippet = """
        flat_store_dwordx2 v[4:5], v[20:21]
        global_load_dwordx2 v[10:11], v2, s[8:9]
        ds_read_b64 v[12:13], v2
        buffer_load_dwordx2 v[14:15], off, s[84:87], 0 offset:8
        flat_load_dwordx2 v[16:17], v[4:5]
    """
    found = scene.run(card, snippet)["v"][0]
    for space in range(3):
        assert (found[10 + 2 * space :][:2, space::3] == found[20:22, space::3]).all()
    assert (found[16:18] == found[20:22]).all()


def test_a_stack_pointer_counts_the_bytes_of_a_whole_wave(card):
    snippet = """
        s_movk_i32 s4, 16 * 64
        buffer_store_dword v20, off, s[84:87], s4 offset:4
        s_movk_i32 s4, 24
        scratch_load_dword v0, off, s4 offset:-4
    """
    after = card.run(snippet, isa.waves(), scratch=64)["v"][0]
    assert (after[0] == after[20]).all()


@pytest.mark.parametrize(
    "snippet",
    [
        f"global_load_dword v0, v2, s[8:9] offset:{SIZE - 63 * 4 - 3}",
        "global_store_byte v2, v0, s[8:9] offset:-1",
        f"global_atomic_add v2, v0, s[8:9] offset:{SIZE - 63 * 4}",
        f"s_mov_b32 s10, -1\nbuffer_load_dwordx4 v[0:3], v2, s[8:11], 0 offen offset:{SIZE - 260}",
        f"s_load_dwordx2 s[0:1], s[8:9], {SIZE - 4}",
        "v_mov_b32 v3, 0\nflat_load_dword v0, v[2:3]",
        "v_mov_b32 v2, -2\nv_mov_b32 v3, -1\nglobal_load_dword v0, v[2:3], off",
        "buffer_load_dword v0, off, s[84:87], 0 offset:64",
        "scratch_store_dwordx4 v2, v[4:7], off",
    ],
)
def test_an_access_outside_the_programs_memory_is_a_fault(card, snippet):
    scene = Scene("global", active=isa.ALL_LANES)
    scene.before["v"][0, 2] = 4 * LANES
    name = snippet.splitlines()[-1].split()[0]
    with pytest.raises(isa.Fault, match=rf"^probe: an access .* outside .*memory \({name} at"):
        scene.run(card, snippet)


def test_idle_lanes_may_point_anywhere_and_allocations_may_adjoin(card):
    scene = Scene("global")
    addresses = np.where(isa.lanes_of(SOME_LANES), isa.address(scene.memory) + 4 * LANES, 0)
    lanes.write(scene.before, 4, "u64", addresses)
    parts = [scene.memory[:102], scene.memory[102:]]
    after = card.run("global_load_dword v0, v[4:5], off", scene.before, memory=parts)
    lanes.assert_result(scene.before, after, "u32", scene.memory.view("u4")[:64])
