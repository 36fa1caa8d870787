"""The decoder against LLVM's disassembler, on every opcode and on seeded random words."""

import random
import re
import struct
from contextlib import suppress

import pytest

from tests.support import isa
from tests.support.isa import scalar, vector

# The fixed bits of each encoding, then the place and the width of its opcode.
ENCODINGS = [
    *((0x80000000, 23, 7), (0xBE800000, 8, 8), (0xBF000000, 16, 7), (0xBF800000, 16, 7)),
    *((0x00000000, 25, 6), (0x7E000000, 9, 8), (0x7C000000, 17, 8)),
    *((0xC0000000, 18, 8), (0xD0000000, 16, 10), (0xD8000000, 17, 8), (0xE0000000, 18, 7)),
    *((0xDC000000, 18, 7), (0xDC004000, 18, 7), (0xDC008000, 18, 7)),
]
FIRST_WORDS = sorted(
    {fixed | number << place for fixed, place, size in ENCODINGS for number in range(1 << size)}
)
# Between them, these operands suit every instruction: the bits to add to its two words.
OPERANDS = [
    (0, 0),
    (0x100, 0),
    (0, 0x100),
    (0, 0x20100),
    (0, 0x4020100),
    (0x10000, 0),
    (0x4000, 0x18000100),
]
ENCODING_SUFFIX = re.compile(r"_(e32|e64|sdwa|dpp)$")


def disassemble(card, tmp_path, target, pairs):
    """The name and size of the instruction that begins each pair of words, or None."""
    source = "".join(
        f"case{n}: .long {first}, {second}\n" for n, (first, second) in enumerate(pairs)
    )
    (tmp_path / "cases.o").write_bytes(card.object_file(source, target))
    listing = card.tool("llvm-objdump", "-dz", tmp_path / "cases.o").decode()
    found = re.findall(
        r"^\w+ <case\d+>:\n\s*(\S+)(.*)// \w+:((?: [0-9A-F]{8})+)(.*)", listing, re.M
    )
    assert len(found) == len(pairs)
    return [
        None if name[0] == "." else (ENCODING_SUFFIX.sub("", name), 4 * len(words.split()))
        for name, _, words, _ in found
    ]


def random_pairs(count):
    """Each opcode with random operands. Most bits are zero, as in real code."""
    rng = random.Random(0)

    def sparse():
        return rng.getrandbits(32) & rng.getrandbits(32) & rng.choice([-1, rng.getrandbits(32)])

    pairs = []
    for _ in range(count):
        fixed, place, size = rng.choice(ENCODINGS)
        first = fixed | rng.getrandbits(size) << place | sparse() % (1 << max(place, 8))
        if not first >> 31 and rng.random() < 0.4:
            first = first & ~0x1FF | rng.choice([249, 250, 255])  # SDWA, DPP or a literal
        pairs.append((first, sparse()))
    return pairs


@pytest.mark.parametrize("target", isa.TARGETS)
def test_each_opcode_has_llvms_name_and_exists_where_llvm_says(card, tmp_path, target):
    pairs = [(word | low, second) for word in FIRST_WORDS for low, second in OPERANDS]
    ours = {pair: found for pair in pairs if (found := card.decode(target, *pair))}
    theirs = dict(zip(ours, disassemble(card, tmp_path, target, list(ours)), strict=True))
    assert {pair: found for pair, found in theirs.items() if found not in (None, ours[pair])} == {}
    names = {name for name, _ in ours.values()}
    assert names == {found[0] for found in theirs.values() if found}
    if target == "gfx908":
        assert names >= {*scalar.DEFINITIONS, *vector.DEFINITIONS, *vector.PACKED}


@pytest.mark.parametrize("target", isa.TARGETS)
def test_random_instructions_have_llvms_name_and_size(card, tmp_path, target):
    ours = {pair: found for pair in random_pairs(20_000) if (found := card.decode(target, *pair))}
    theirs = disassemble(card, tmp_path, target, list(ours))
    both = [(pair, ours[pair], found) for pair, found in zip(ours, theirs, strict=True) if found]
    assert len(both) > 2000
    assert [case for case in both if case[1] != case[2]] == []


def test_random_instructions_run_or_fault_but_never_crash(card):
    ran, before = 0, isa.waves()
    for pair in random_pairs(6000):
        if found := card.decode("gfx908", *pair):
            with suppress(isa.Fault):
                card.run(
                    struct.pack("<2I", *pair)[: found[1]], before, lds=512, scratch=16, seconds=0.05
                )
                ran += 1
    assert ran > 500
