"""Global, local and scratch memory with known contents, for a snippet to work on."""

import numpy as np

from tests.support import isa
from tests.support.isa import LANES, lanes
from tests.support.isa.numbers import value_of, width

SIZE = 4096
LDS, SCRATCH = 1 << 48, 2 << 48
SOME_LANES = 0xF0F0_FFFF_5555_FFFE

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
