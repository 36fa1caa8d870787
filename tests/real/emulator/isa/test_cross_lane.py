"""DPP, permutes and the other instructions that move values between lanes."""

import numpy as np
import pytest

from tests.support import isa
from tests.support.isa import LANES, lanes

NONE = -1
ROWS = LANES.reshape(4, 16)
QUADS = LANES.reshape(16, 4)
# The lane that each lane reads.
DPP = {
    "quad_perm:[3,3,0,2]": QUADS[:, [3, 3, 0, 2]],
    "row_shl:3": np.pad(ROWS[:, 3:], [(0, 0), (0, 3)], constant_values=NONE),
    "row_shr:15": np.pad(ROWS[:, :1], [(0, 0), (15, 0)], constant_values=NONE),
    "row_ror:5": np.roll(ROWS, 5, axis=1),
    "wave_shl:1": [*LANES[1:], NONE],
    "wave_rol:1": np.roll(LANES, -1),
    "wave_shr:1": [NONE, *LANES[:-1]],
    "wave_ror:1": np.roll(LANES, 1),
    "row_mirror": ROWS[:, ::-1],
    "row_half_mirror": LANES.reshape(8, 8)[:, ::-1],
    "row_bcast:15": np.repeat([NONE, 15, 31, 47], 16),
    "row_bcast:31": np.repeat([NONE, 31], 32),
}
SWIZZLES = {
    "QUAD_PERM,1,0,3,3": QUADS[:, [1, 0, 3, 3]],
    "SWAP,16": ROWS[[1, 0, 3, 2]],
    "REVERSE,8": LANES.reshape(8, 8)[:, ::-1],
    "BROADCAST,32,5": np.repeat([5, 37], 32),
}


@pytest.fixture(params=[isa.ALL_LANES, 0x7FFF_0F0F_AAAA_FFF0], ids=["all lanes", "some lanes"])
def before(request):
    made = isa.waves()
    made["exec"] = request.param
    return made


def gathered(before, number, sources):
    """What each lane reads, and whether it found an active lane to read."""
    sources = np.ravel(sources)
    found = (sources != NONE) & isa.lanes_of(before["exec"][0])[sources]
    return np.where(found, before["v"][0, number][sources], 0), found


@pytest.mark.parametrize("control", DPP)
def test_dpp(card, before, control):
    moved, found = gathered(before, 2, DPP[control])
    old, own = before["v"][0, 0], before["v"][0, 4]
    after = card.run(f"v_sub_u32_dpp v0, v2, v4 {control} bound_ctrl:1", before)
    lanes.assert_result(before, after, "u32", moved - own)
    after = card.run(f"v_sub_u32_dpp v0, v2, v4 {control} row_mask:0xd bank_mask:0x6", before)
    enabled = (LANES // 16 != 1) & np.isin(LANES % 16, range(4, 12))
    lanes.assert_result(before, after, "u32", np.where(found & enabled, moved - own, old))


def test_dpp_in_place_with_modifiers(card):
    before = isa.waves()
    before["v"][0, 0] = (LANES - 20).astype("f4").view("u4")
    after = card.run("v_add_f32_dpp v0, -v0, |v0| wave_ror:1", before)
    lanes.assert_result(before, after, "f32", -np.roll(LANES - 20, 1) + abs(LANES - 20))


@pytest.mark.parametrize("pattern", SWIZZLES)
def test_swizzles(card, before, pattern):
    after = card.run(f"ds_swizzle_b32 v0, v2 offset:swizzle({pattern})", before)
    lanes.assert_result(before, after, "u32", gathered(before, 2, SWIZZLES[pattern])[0])


def test_permutes(card, before):
    addressed = (before["v"][0, 2].astype(int) + 8) // 4 % 64
    after = card.run("ds_bpermute_b32 v0, v2, v4 offset:8", before)
    lanes.assert_result(before, after, "u32", gathered(before, 4, addressed)[0])
    pushed = np.zeros(64, "u4")
    for lane in LANES[isa.lanes_of(before["exec"][0])]:  # the highest lane wins
        pushed[addressed[lane]] = before["v"][0, 4, lane]
    after = card.run("ds_permute_b32 v0, v2, v4 offset:8", before)
    lanes.assert_result(before, after, "u32", pushed)


@pytest.mark.parametrize(("active", "first"), [(isa.ALL_LANES, 0), (1 << 40 | 1 << 63, 40), (0, 0)])
def test_single_lanes_are_reached_whatever_is_active(card, active, first):
    before = isa.waves()
    before["exec"], before["s"][0, 4] = active, 64 + 9
    expected = before.copy()
    expected["s"][0, :2] = before["v"][0, 2, [first, 9]]
    expected["v"][0, 0, 33] = before["s"][0, 5]
    snippet = "v_readfirstlane_b32 s0, v2\nv_readlane_b32 s1, v2, s4\nv_writelane_b32 v0, s5, 33"
    isa.assert_same(card.run(snippet, before), expected)


def test_swap(card, before):
    expected, active = before.copy(), isa.lanes_of(before["exec"][0])
    expected["v"][0, :2, active] = before["v"][0, 1::-1, active]
    isa.assert_same(card.run("v_swap_b32 v0, v1", before), expected)


def test_lower_lanes_are_counted(card, before):
    after = card.run("v_mbcnt_lo_u32_b32 v0, vcc_lo, 5\nv_mbcnt_hi_u32_b32 v0, vcc_hi, v0", before)
    mask = int(before["vcc"][0])
    lanes.assert_result(before, after, "u32", [5 + (mask % 2**n).bit_count() for n in range(64)])
