"""gfx908's matrix instructions, against NumPy's product and the register layouts of the manual."""

import itertools
import re

import numpy as np
import pytest

from tests.support import isa

# With the number of blocks.
FORMS = {
    **{"32x32x1f32": 2, "16x16x1f32": 4, "4x4x1f32": 16, "32x32x2f32": 1, "16x16x4f32": 1},
    **{"32x32x4f16": 2, "16x16x4f16": 4, "4x4x4f16": 16, "32x32x8f16": 1, "16x16x16f16": 1},
    **{"32x32x4i8": 2, "16x16x4i8": 4, "4x4x4i8": 16, "32x32x8i8": 1, "16x16x16i8": 1},
    **{"32x32x2bf16": 2, "16x16x2bf16": 4, "4x4x2bf16": 16, "32x32x4bf16": 1, "16x16x8bf16": 1},
}
# The register and the lane of row i, column j of a block of C or D, by the size of the block.
PLACES = {
    32: lambda block, i, j: (16 * block + 4 * (i // 8) + i % 4, 32 * (i // 4 % 2) + j),
    16: lambda block, i, j: (4 * block + i % 4, 16 * (i // 4) + j),
    4: lambda block, i, j: (i, 4 * block + j),
}


class Product:
    """Random matrices of whole numbers, so that no order of the sums rounds."""

    def __init__(self, form):
        size, depth, self.kind = re.fullmatch(r"\d+x(\d+)x(\d+)(\w+)", form).groups()
        self.form, self.blocks, self.size, self.depth = form, FORMS[form], int(size), int(depth)
        rng = np.random.default_rng(0)
        self.a, self.b = rng.integers(-128, 128, (2, self.blocks, self.size, self.depth))
        self.c = rng.integers(-1000, 1000, (self.blocks, self.size, self.size))
        self.sums = "i4" if self.kind == "i8" else "f4"
        self.count = self.c.size // 64

    def run(self, card, modifiers="", file="v"):
        before = isa.waves()
        a, b = self._input(self.a), self._input(self.b)
        before["v"][0, 40:][: len(a)], before["v"][0, 44:][: len(b)] = a, b
        for index, place in self._places():
            before["v"][0][place] = np.array(self.c[index], self.sums).view("u4")
        inputs = ", ".join(f"{file}[{first}:{first + len(a) - 1}]" for first in (40, 44))
        d = f"a[0:{self.count - 1}]"
        snippet = [
            *(f"v_accvgpr_write_b32 a{n}, v{n}" for n in range(46)),
            f"v_mfma_{self.sums[0]}32_{self.form} {d}, {inputs}, {d} {modifiers}",
            *(f"v_accvgpr_read_b32 v{n}, a{n}" for n in range(self.count)),
        ]
        registers = card.run("\n".join(snippet), before)["v"][0].view(self.sums)
        return np.reshape([registers[place] for _, place in self._places()], self.c.shape)

    def _places(self):
        for index in itertools.product(*map(range, self.c.shape)):
            yield index, PLACES[self.size](*index)

    def _input(self, matrix):
        """Lanes count through rows, then blocks, then runs of k. A run is packed in registers."""
        runs = matrix.reshape(self.blocks, self.size, 64 // self.blocks // self.size, -1)
        by_lane = runs.transpose(2, 0, 1, 3).reshape(64, -1)
        if self.kind == "bf16":
            packed = (by_lane.astype("f4").view("u4") >> 16).astype("u2")
        else:
            packed = by_lane.astype({"f32": "f4", "f16": "f2", "i8": "i1"}[self.kind])
        return np.ascontiguousarray(packed).view("u4").T


@pytest.mark.parametrize("form", FORMS)
def test_a_product(card, form):
    product = Product(form)
    assert (product.run(card) == product.a @ product.b.transpose(0, 2, 1) + product.c).all()


def test_inputs_in_accumulation_registers(card):
    product = Product("16x16x16f16")
    found = product.run(card, file="a")
    assert (found == product.a @ product.b.transpose(0, 2, 1) + product.c).all()


@pytest.mark.parametrize(
    ("modifiers", "blocks_of_a", "blocks_of_b"),
    [
        ("cbsz:1 abid:1", [1, 1, 3, 3], [0, 1, 2, 3]),
        ("cbsz:2 abid:2", [2, 2, 2, 2], [0, 1, 2, 3]),
        ("blgp:1", [0, 1, 2, 3], [0, 1, 0, 1]),
        ("blgp:2", [0, 1, 2, 3], [2, 3, 2, 3]),
        ("blgp:3", [0, 1, 2, 3], [1, 2, 3, 0]),
        ("blgp:6", [0, 1, 2, 3], [2, 2, 2, 2]),
    ],
)
def test_blocks_are_broadcast(card, modifiers, blocks_of_a, blocks_of_b):
    product = Product("16x16x4f16")
    expected = product.a[blocks_of_a] @ product.b[blocks_of_b].transpose(0, 2, 1) + product.c
    assert (product.run(card, modifiers) == expected).all()


def test_gfx906_has_none(card):
    with pytest.raises(isa.Fault, match="probe: unknown instruction 0xd3cd"):
        card.run(
            "v_mfma_f32_16x16x16f16 a[0:3], v[0:1], v[2:3], a[0:3]", isa.waves(), target="gfx906"
        )
