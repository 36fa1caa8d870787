"""Launching a kernel: its first registers, barriers, threads, faults and the time limit."""

import itertools

import numpy as np
import pytest

from tests.support import isa

ALL_IDS = {f"system_sgpr_workgroup_id_{axis}": 1 for axis in "xyz"} | {"system_vgpr_workitem_id": 2}


@pytest.mark.parametrize("threads", [1, 3])
def test_each_work_item_runs_once_with_its_own_ids(card, threads):
    code = """
        v_mad_u32_u24 v0, s2, 7, v0
        v_mad_u32_u24 v1, s3, 5, v1
        v_mad_u32_u24 v2, s4, 3, v2
        v_lshl_add_u32 v1, v2, 4, v1
        v_lshl_add_u32 v0, v1, 5, v0
        v_lshlrev_b32 v0, 2, v0
        v_mov_b32 v1, 1
        global_atomic_add v0, v1, s[0:1]
        s_endpgm
    """
    counts, expected = np.zeros((2, 8, 16, 32), "u4")
    expected[:7, :11, :20] = 1  # the last workgroups are partial
    card.launch(
        card.kernel(code, **ALL_IDS), counts, grid=(20, 11, 7), group=(7, 5, 3), threads=threads
    )
    assert (counts == expected).all()


def test_the_first_scalar_registers(card):
    names = ("dispatch_ptr", "queue_ptr", "dispatch_id", "private_segment_size")
    settings = {f"user_sgpr_{name}": 1 for name in names} | {"system_sgpr_workgroup_info": 1}
    stores = (
        f"v_mov_b32 v1, s{number}\nglobal_store_dword v0, v1, s[4:5] offset:{4 * place}"
        for place, number in enumerate([0, 2, 6, 8, 9, 10])
    )
    code = "\n".join(["s_load_dword s0, s[0:1], 12", "v_mov_b32 v0, 0", *stores, "s_endpgm"])
    found = np.zeros(6, "u4")
    card.launch(card.kernel(code, **settings), found, grid=(50, 1, 1), scratch=32)
    # The grid's width in the packet, the queue and the id of the tests' entry point, and so on.
    assert found.tolist() == [50, 0x5100, 77, 32, 0, 1 << 31 | 1]


def test_a_barrier_waits_for_the_waves_that_have_not_ended(card):
    code = """
        v_readfirstlane_b32 s4, v0
        s_cmpk_ge_u32 s4, 960
        s_cbranch_scc1 end
        v_lshlrev_b32 v1, 2, v0
        v_add_u32 v2, s2, v0
        ds_write_b32 v1, v2
        s_barrier
        v_sub_u32 v2, 4 * 959, v1
        ds_read_b32 v2, v2
        v_lshl_add_u32 v1, s2, 12, v1
        global_store_dword v1, v2, s[0:1]
    end:
        s_endpgm
    """
    found = np.zeros((8, 1024), "u4")
    shape = {"grid": (8192, 1, 1), "group": (1024, 1, 1)}
    card.launch(card.kernel(code), found, **shape, lds=4096, threads=4)
    assert (found[:, :960] == np.arange(960)[::-1] + np.arange(8)[:, None]).all()


def test_a_wave_that_spins_lets_the_others_run(card):
    code = """
        v_readfirstlane_b32 s4, v0
        v_mov_b32 v0, 0
        s_cmp_eq_u32 s4, 0
        s_cbranch_scc1 wait
        v_mov_b32 v1, 1
        global_store_dword v0, v1, s[0:1]
    wait:
        global_load_dword v1, v0, s[0:1] glc
        v_cmp_eq_u32 vcc, 0, v1
        s_cbranch_vccnz wait
        s_endpgm
    """
    flag = np.zeros(1, "u4")
    card.launch(card.kernel(code), flag, grid=(128, 1, 1), group=(128, 1, 1))
    assert flag[0] == 1


def test_workgroups_run_at_the_same_time_and_their_atomics_lose_nothing(card):
    # Each waits until all four have arrived, which one thread alone could never see.
    code = """
        v_mov_b32 v0, 0
        v_mov_b32 v1, 1
        global_atomic_add v0, v1, s[0:1]
    wait:
        s_load_dword s4, s[0:1], 0 glc
        s_cmpk_lt_u32 s4, 4 * 64
        s_cbranch_scc1 wait
    count:
        global_atomic_add v0, v1, s[0:1] offset:4
        s_add_u32 s4, s4, 1
        s_cmpk_lt_u32 s4, 4 * 64 + 5000
        s_cbranch_scc1 count
        s_endpgm
    """
    counters = np.zeros(2, "u4")
    card.launch(card.kernel(code), counters, grid=(4 * 64, 1, 1), threads=4)
    assert counters[1] == 4 * 64 * 5000


GRID_SYNC = """
    s_barrier
    s_cmp_lg_u32 s4, 0
    s_cbranch_scc1 1
    s_branch 1
    s_branch 2
    ds_gws_barrier v3 gds
    s_barrier
"""


@pytest.mark.parametrize("threads", [1, 3])
def test_a_barrier_for_the_whole_grid(card, threads):
    code = f"""
        v_readfirstlane_b32 s4, v0
        v_mov_b32 v0, 0
        v_mov_b32 v1, 1
        v_mov_b32 v3, 9
        global_atomic_add v0, v1, s[0:1]
        {GRID_SYNC}
        global_load_dword v2, v0, s[0:1]
        {GRID_SYNC}
        global_atomic_add v0, v2, s[0:1]
        s_endpgm
    """
    kernel, total = card.kernel(code), np.zeros(1, "u4")
    card.launch(kernel, total, grid=(1280, 1, 1), group=(128, 1, 1), threads=threads)
    assert total[0] == 1280 + 1280 * 1280
    with pytest.raises(isa.Fault, match="a barrier for a part of the grid"):
        card.launch(kernel, total, grid=(2560, 1, 1), group=(128, 1, 1), threads=threads)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (
            "s_nop 0\n.long 0xffffffff, 0",
            r"unknown instruction 0xffffffff 0x00000000 \(at offset 4\)",
        ),
        ("v_cubeid_f32 v0, v0, v0, v0", "unknown instruction 0xd1c40000"),
        (
            "v_mov_b32 v0, src_lds_direct",
            r"unknown operand or modifier .*\(v_mov_b32 at offset 0\)",
        ),
        ("v_cmp_lt_f32 s[0:1], v0, v0 clamp", "unknown operand or modifier"),
        ("ds_add_u32 v0, v0 gds", "unknown operand or modifier"),
        ("buffer_load_dword v0, v0, s[0:3], 0 idxen", "unknown operand or modifier"),
        ("s_getreg_b32 s0, hwreg(HW_REG_TRAPSTS)", "reading hardware register 3"),
        ("s_trap 2", r"the kernel aborted \(s_trap"),
        ("s_sendmsg sendmsg(MSG_INTERRUPT)", "the kernel called the host"),
        ("s_mov_b64 s[0:1], 16\ns_setpc_b64 s[0:1]", "the code at 0x10 is outside"),
        ("v_mov_b32 v0, 2\nglobal_atomic_add v0, v0, s[0:1]", "the atomic .* is not aligned"),
    ],
)
def test_a_fault_names_the_kernel_and_its_cause(card, code, reason):
    kernel = card.kernel(f"{code}\ns_endpgm", name="_Z6faultyPf")
    with pytest.raises(isa.Fault, match=f"^_Z6faultyPf: {reason}"):
        card.launch(kernel, np.zeros(4, "u4"), grid=(6400, 1, 1), threads=3)


def test_an_unknown_instruction_that_no_wave_reaches_is_no_fault(card):
    after = card.run("s_mov_b32 s0, 1\ns_cmp_eq_u32 0, 0\ns_cbranch_scc1 1\n.long -1", isa.waves())
    assert after["s"][0, 0] == 1


@pytest.mark.parametrize(
    ("code", "width"),
    [
        ("again: s_branch again", 640),
        ("again: s_barrier\ns_branch again", 640),
        ("s_endpgm", 2**32 - 1),
    ],
)
def test_a_hang_meets_the_time_limit(card, code, width):
    with pytest.raises(isa.Fault, match=r"^probe: it was still running at the time limit"):
        card.launch(card.kernel(code), np.zeros(1), grid=(width, 9999, 1), seconds=0.05, threads=2)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"group": (32, 32, 2)}, "no workgroups of 32 x 32 x 2"),
        ({"group": (0, 1, 1)}, "no workgroups of 0 x 1 x 1"),
        ({"lds": 65537}, "65537 bytes of LDS"),
        ({"scratch": 1 << 20}, "1048576 bytes of scratch"),
    ],
)
def test_a_launch_past_the_cards_limits_is_refused(card, options, reason):
    with pytest.raises(isa.Fault, match=reason):
        card.launch(card.kernel("s_endpgm"), np.zeros(1), **options)


def test_an_empty_grid_runs_nothing(card):
    kernel = card.kernel("s_trap 2")
    for grid in set(itertools.permutations((0, 64, 1))):
        card.launch(kernel, np.zeros(1), grid=grid, threads=2)
    with pytest.raises(isa.Fault):
        card.launch(kernel, np.zeros(1))


def test_a_kernel_outside_any_code_object_is_named_by_its_address(card):
    with pytest.raises(isa.Fault, match=r"^\(unnamed, at 0x1000\): an access to 64 bytes"):
        card.launch(isa.Kernel(np.zeros(1), 0x1000), np.zeros(1))


def test_new_code_in_the_place_of_old_is_decoded_again(card):
    found = [card.run(f"s_mov_b32 s0, {literal}", isa.waves())["s"][0, 0] for literal in (100, 200)]
    assert found == [100, 200]
