"""Filling vector registers with test values, and judging what an instruction made of them."""

import numpy as np

from tests.support import isa
from tests.support.isa.numbers import bits_of, samples, value_of, width

RESULT, SOURCES = 0, (2, 4, 6)
"""The numbers of the VGPRs."""


def register(number, kind):
    return f"v[{number}:{number + 1}]" if width(kind) == 64 else f"v{number}"


def read(waves, number, kind="u32"):
    """All lanes of all waves, in one list."""
    low, high = waves["v"][:, number].astype("u8"), waves["v"][:, number + 1].astype("u8")
    return (low | high << np.uint64(32) if width(kind) == 64 else low).ravel().tolist()


def write(waves, number, kind, bits, active=True):
    low, high = isa.halves(np.array(bits, "u8").reshape(-1, 64))
    np.copyto(waves["v"][:, number], low, where=active)
    if width(kind) == 64:
        np.copyto(waves["v"][:, number + 1], high, where=active)


def filled(kinds, numbers=SOURCES):
    """Waves with sample values, and noise above 16-bit ones. The last has idle lanes."""
    waves = isa.waves(8)
    waves["exec"][-1] = 0x8000_00FF_F0F0_5AFE
    for number, kind, bits in zip(numbers, kinds, samples(kinds), strict=False):
        noise = np.array(read(waves, number), "u8") >> np.uint64(16) << np.uint64(16)
        write(waves, number, kind, bits | noise if width(kind) == 16 else bits)
    return waves


def values(waves, kinds, numbers=SOURCES):
    """A tuple of the sources' values for each lane."""
    columns = [
        [value_of(bits, kind) for bits in read(waves, number, kind)]
        for number, kind in zip(numbers, kinds, strict=False)
    ]
    return list(zip(*columns, strict=True))


def expected_bits(value, kind, found, approximate=False):
    """The bits of a value, or those that were found if they mean the same: any NaN will do."""
    bits, found = bits_of(value, kind), found & (1 << width(kind)) - 1
    if kind[0] == "f":
        wanted, got = value_of(bits, kind), value_of(found, kind)
        if np.isnan(wanted) and np.isnan(got):
            return found
        if approximate and (abs(bits - found) <= 1 or wanted == got):
            return found
    return bits


def with_result(before, kind, bits):
    """The waves, with a result in their active lanes."""
    expected = before.copy()
    write(expected, RESULT, kind, bits, isa.lanes_of(before["exec"]))
    return expected


def assert_result(before, after, kind, results, note="", approximate=False):
    found = read(after, RESULT, kind)
    bits = [
        expected_bits(value, kind, got, approximate)
        for value, got in zip(results, found, strict=True)
    ]
    isa.assert_same(after, with_result(before, kind, bits), note)
