"""Atomic operations in global and local memory."""

import numpy as np
import pytest

from tests.support import isa
from tests.support.isa import LANES
from tests.support.isa.memory import Scene, registers
from tests.support.isa.numbers import bits_of, flushed, value_of, width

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
