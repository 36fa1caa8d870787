from dataclasses import replace

import pytest

from buildkit.binaries.kernels import Kernel
from buildkit.features.compare import inputs, kernels, speeds
from buildkit.features.compare.inputs import InputChange
from buildkit.validate import history
from tests.support.stored import manifest_of, speed


def built(version="0.3.38", patches=(), **options):
    source = {"kind": "sdist", "version": version, "digest": f"digest of {version}"}
    tree = f"tree of {version} {patches}"
    components = [
        {
            "name": "source",
            "key": tree,
            "inputs": {"source": source["digest"]},
            "facts": {"patches": list(patches)},
        },
        *(
            {"name": name, "key": name, "inputs": {"tree": tree, "options": options}, "facts": {}}
            for name in ("hip", "host")
        ),
    ]
    return manifest_of("key", source=source, components=components)


def test_a_change_is_told_once_and_its_effects_not_at_all():
    assert inputs.changes(built(), built()) == []
    changed = inputs.changes(built("0.3.36"), built())
    assert [change.name for change in changed] == ["source.version", "source.digest"]
    assert inputs.changes(built(RPC="ON"), built(RPC="OFF", MMQ="ON")) == [
        InputChange("options.RPC", ("hip", "host"), ("ON",), ("OFF",)),
        InputChange("options.MMQ", ("hip", "host"), (), ("ON",)),
    ]


@pytest.mark.parametrize(
    ("patches", "expected"),
    [(("a", "c"), (("b",), ("c",))), (("b", "a"), (("a", "b"), ("b", "a")))],
)
def test_patches_are_told_by_name(patches, expected):
    (change,) = inputs.changes(built(patches=("a", "b")), built(patches=patches))
    assert (change.a, change.b) == expected


def test_new_spills_come_first_and_targets_are_kept_apart():
    plain = Kernel("", "gfx908", 24, 0, 16, 0, 0, 0, 0, 256, 64)
    a = [replace(plain, name=name) for name in ("same", "wider", "spilling", "gone")]
    b = [a[0], replace(a[1], vgprs=128), replace(a[2], vgpr_spills=7), a[2]]
    found = kernels.changes(a, [*b, replace(a[3], target="gfx906", vgprs=99)])
    assert [change.name for change in found.changed] == ["spilling", "wider"]
    assert (found.changed[1].a["occupancy"], found.changed[1].b["occupancy"]) == (10, 2)
    assert (found.only_a, found.only_b, found.b) == (["gone"], ["gone"], kernels.Totals(4, 1, 7))


def test_recorded_speeds_are_compared_only_under_the_same_conditions():
    history.add_speeds(speed(value, build="a") for value in (99, 100, 300))
    history.add_speeds([speed(110, build="b"), speed(9, build="b", throttled=True)])
    history.add_speeds([speed(5, "tg128", "a"), speed(50, "tg128", "b", driver="Linux 7")])
    (change,) = speeds.recorded("a", "b")
    assert (change.test, change.a, change.b, change.finding) == ("pp512", 100, 110, None)
    assert change.gain == pytest.approx(0.1)
