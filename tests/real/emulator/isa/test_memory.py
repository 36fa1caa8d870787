"""Loads, stores and atomic operations in global, local and scratch memory."""

import numpy as np
import pytest

from tests.support import isa
from tests.support.isa import LANES, lanes
from tests.support.isa.numbers import bits_of, flushed, value_of, width

SIZE = 4096
LDS, SCRATCH = 1 << 48, 2 << 48
SOME_LANES = 0xF0F0_FFFF_5555_FFFE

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
# Copies between the test's array and LDS or scratch memory, by dwords. Each lane has 64 bytes.
COPIES = {
    "global": ("", ""),
    "lds": ("ds_write_b32 v110, v112", "ds_read_b32 v112, v110"),
    "scratch": ("scratch_store_dword v111, v112, off", "scratch_load_dword v112, v111, off"),
}
COPY = """
    s_or_saveexec_b64 s[70:71], -1
    v_lshlrev_b32 v110, 4, v100
    v_mov_b32 v111, 0
{label}:
    {move}
    v_add_u32 v110, 4, v110
    v_add_u32 v111, 4, v111
    v_readfirstlane_b32 s72, v111
    s_cmp_eq_u32 s72, 64
    s_cbranch_scc0 {label}
    s_mov_b64 exec, s[70:71]
"""


class Scene:
    """A wave whose lanes each point into their own 64 bytes of one kind of memory."""

    def __init__(self, space, skew=0, active=SOME_LANES):
        self.space, self.before = space, isa.waves()
        self.memory = np.frombuffer(np.random.default_rng(1).bytes(SIZE), "u1").copy()
        self.before["exec"], self.before["scc"] = active, 1
        self.active = LANES[isa.lanes_of(active)]
        within = 4 + 8 * (LANES % 3) + skew * (LANES % 4)
        self.places = 64 * LANES + within + 20
        offsets = within if space == "scratch" else 64 * LANES + within
        base = {"global": isa.address(self.memory), "lds": LDS, "scratch": SCRATCH}[space]
        self.before["v"][0, 2] = offsets
        lanes.write(self.before, 4, "u64", base + offsets)
        self.before["s"][0, 8:12] = [*isa.halves(isa.address(self.memory)), SIZE, 0x20000]

    def run(self, card, snippet):
        fill, drain = COPIES[self.space]
        if fill:
            fill = COPY.format(label="fill", move=f"global_load_dword v112, v110, s[8:9]\n{fill}")
            drain = COPY.format(
                label="drain", move=f"{drain}\nglobal_store_dword v110, v112, s[8:9]"
            )
        options = {"memory": [self.memory], "lds": SIZE, "scratch": 64}
        return card.run(f"{fill}\n{snippet}\n{drain}", self.before, **options)

    def read(self, place, kind):
        return value_of(int.from_bytes(self.memory[place:][: width(kind) // 8], "little"), kind)

    def registers(self, first, count, lane):
        return self.before["v"][0, first : first + count, lane].copy().view("u1")


def registers(first, size):
    return f"v[{first}:{first + (size - 1) // 4}]"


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


# By the names in FLAT and MUBUF, and in DS, whose last letter gives the type.
ATOMICS = {
    ("swap", "wrxchg_b"): lambda old, a, b: a,
    ("cmpswap", None): lambda old, a, b: a if old == b else old,
    (None, "cmpst_b"): lambda old, a, b: b if old == a else old,
    ("add", "add_u"): lambda old, a, b: old + a,
    ("sub", "sub_u"): lambda old, a, b: old - a,
    (None, "rsub_u"): lambda old, a, b: a - old,
    ("smin", "min_i"): lambda old, a, b: min(old, a),
    ("smax", "max_i"): lambda old, a, b: max(old, a),
    ("umin", "min_u"): lambda old, a, b: min(old, a),
    ("umax", "max_u"): lambda old, a, b: max(old, a),
    ("and", "and_b"): lambda old, a, b: old & a,
    ("or", "or_b"): lambda old, a, b: old | a,
    ("xor", "xor_b"): lambda old, a, b: old ^ a,
    ("inc", "inc_u"): lambda old, a, b: 0 if old >= a else old + 1,
    ("dec", "dec_u"): lambda old, a, b: a if old == 0 or old > a else old - 1,
    (None, "mskor_b"): lambda old, a, b: old & ~a | b,
    (None, "min_f"): lambda old, a, b: np.fmin(old, a),
    (None, "max_f"): lambda old, a, b: np.fmax(old, a),
}


def check_atomic(card, space, snippet, kind, function, returned=10):
    """The data is in v20 and the registers behind it. `returned` is where the old value goes."""
    scene, size = Scene(space), width(kind) // 8
    count = size // 4
    for lane in LANES:  # make some operands equal to the old value, and some of those zero
        old = scene.memory[scene.places[lane] :][:size]
        old *= lane % 7 != 0
        if lane % 3 < 2:
            scene.before["v"][0, 20 + lane % 3 * count :][:count, lane] = old.view("u4")
    expected, memory = scene.before.copy(), scene.memory.copy()
    for lane in scene.active:
        place = scene.places[lane]
        a, b = (
            value_of(bits, kind) for bits in scene.registers(20, 2 * count, lane).view(f"u{size}")
        )
        new = bits_of(function(scene.read(place, kind), a, b), kind)
        memory[place:][:size] = list(new.to_bytes(size, "little"))
        if returned:
            expected["v"][0, returned:][:count, lane] = scene.memory[place:][:size].view("u4")
    isa.assert_same(scene.run(card, snippet), expected, snippet)
    assert (scene.memory == memory).all(), snippet


@pytest.mark.parametrize("size", [4, 8])
@pytest.mark.parametrize("names", ATOMICS, ids=lambda names: names[0] or names[1])
def test_atomics(card, names, size):
    (name, ds_name), function = names, ATOMICS[names]
    kind = (ds_name or "u")[-1].replace("b", "u") + str(8 * size)
    result, data = registers(10, size), registers(20, size)
    if name:
        both = registers(20, 2 * size) if name == "cmpswap" else data
        name = f"atomic_{name}{'_x2' if size == 8 else ''}"
        for space, snippet, returned in [
            ("global", f"global_{name} {result}, v2, {both}, s[8:9] offset:20 glc", 10),
            ("global", f"buffer_{name} {both}, v2, s[8:11], 0 offen offset:20 glc", 20),
            ("lds", f"flat_{name} v[4:5], {both} offset:20", None),
        ]:
            check_atomic(card, space, snippet, kind, function, returned)
    if ds_name:
        stem, letter = ds_name.split("_")
        data += f", {registers(20 + size // 4, size)}" if stem in ("cmpst", "mskor") else ""
        snippet = f"ds_{stem}_rtn_{letter}{8 * size} {result}, v2, {data} offset:20"
        check_atomic(card, "lds", snippet, kind, function)


def test_float_atomics(card):
    def add_halves(old, a, b):
        pairs = np.array([old, a], "u4").view("f2").reshape(2, 2)
        return int((pairs[0] + pairs[1]).view("u4")[0])

    for space, snippet, kind, function in [
        ("lds", "ds_add_f32 v2, v20", "f32", lambda old, a, b: old + a),
        (
            *("global", "global_atomic_add_f32 v2, v20, s[8:9]", "f32"),
            lambda old, a, b: flushed(flushed(old) + flushed(a)),
        ),
        ("global", "global_atomic_pk_add_f16 v2, v20, s[8:9]", "u32", add_halves),
    ]:
        check_atomic(card, space, f"{snippet} offset:20", kind, function, returned=None)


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
