import os
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from buildkit.errors import CheckError, InputError, StoreError
from buildkit.features.stack import compose, context, server_image, torch_image
from buildkit.features.stack.images import ImageChoices
from buildkit.features.stack.machine import GpuSetup
from buildkit.gpu.model import Gpu
from tests.support.indexes import make_wheel, store_build
from tests.support.sources import write_tree
from tests.support.stack import small_artifact
from tests.support.stored import judge

MI100 = GpuSetup(("gfx908",))


@pytest.fixture(autouse=True)
def no_rocminfo(monkeypatch):
    monkeypatch.setattr("buildkit.gpu.detect._run_rocminfo", lambda: "")


def planned(listed, machine=MI100, kind="training", wheels=(), **choices):
    project = write_tree(Path("project"), {"requirements.txt": listed})
    return torch_image.plan(kind, project, machine, None, wheels, ImageChoices(**choices))


def test_a_container_gets_only_its_cards_and_their_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(compose, "DEVICES", write_tree(tmp_path, {"kfd": "", "dri/renderD129": ""}))
    gpus = (Gpu("gfx1036", "", True, render_minor=128), Gpu("gfx908", "", False, render_minor=129))
    text = planned("", GpuSetup(("gfx908",), gpus)).texts["compose.yaml"]
    service = yaml.safe_load(text)["services"]["training"]
    assert service["devices"] == ["/dev/kfd", "/dev/dri/renderD129"]
    assert service["group_add"] == [str(os.getgid())]
    assert service["cap_drop"] == ["ALL"]
    assert not {"privileged", "cap_add", "ipc", "network_mode", "ports"} & set(service)
    assert "seccomp" not in text
    assert "VISIBLE_DEVICES" not in text


def test_our_wheel_takes_the_place_of_the_listed_one(tmp_path):
    wheel = make_wheel(tmp_path, "bitsandbytes", "0.50.2+1.gfx908.rocm6.3.key")
    made = planned("torch\nbitsandbytes==0.45\npeft\n", wheels=[str(wheel)])
    assert made.texts["requirements.txt"] == "peft\n-c constraints.txt\n"
    assert made.payload == {f"wheels/{wheel.name}": wheel}
    assert "built for ROCm 6, and the image has 7.14" in made.notes[0]


def test_a_card_that_amds_image_does_not_serve_gets_its_own_torch():
    assert "FROM rocm/pytorch:rocm7.14_" in planned("").texts["Dockerfile"]
    dockerfile = planned("", GpuSetup(("gfx906",))).texts["Dockerfile"]
    assert "rocm/pytorch" not in dockerfile
    assert dockerfile.index('"torch==2.9.1+rocm6.3"') < dockerfile.index('"triton==3.9.0"')


def test_the_image_has_a_torch_that_the_project_accepts_or_says_that_none_is():
    assert '"torch==2.9.1+rocm6.4"' in planned("torch<2.10").texts["Dockerfile"]
    assert "no ROCm torch fits" in planned("torch==1.13").notes[0]


def test_the_project_is_copied_before_pip_runs_only_if_pip_needs_it():
    for listed, is_early in (("peft", False), ("-e .", True)):
        dockerfile = planned(listed, kind="inference").texts["Dockerfile"]
        assert (dockerfile.index("COPY . .") < dockerfile.index("pip install")) == is_early


@pytest.mark.parametrize("base", ["debian\nRUN id", "debian AS x", "$HOME", "--platform=x"])
def test_a_base_is_only_an_images_name(base):
    with pytest.raises(InputError, match="not the name of an image"):
        planned("", base=base)


def test_an_edited_file_is_replaced_only_by_force(tmp_path):
    first = planned("a", wheels=[str(make_wheel(tmp_path, "old", "1"))])
    context.write(first)
    context.write(planned("b"))
    assert not list(first.folder.glob("wheels/*"))
    (first.folder / "compose.yaml").write_text("mine")
    with pytest.raises(InputError, match="not as buildkit left it"):
        context.write(planned("c"))
    assert (first.folder / "compose.yaml").read_text() == "mine"
    assert (first.folder / "requirements.txt").read_text().startswith("b\n")
    context.write(planned("c"), force=True)
    assert (first.folder / "requirements.txt").read_text().startswith("c\n")


def test_an_artifact_that_would_not_run_makes_no_image(tmp_path):
    def plan(artifact):
        return server_image.plan(artifact, Path("out"), None, ImageChoices())

    with pytest.raises(InputError, match="not an artifact"):
        plan(tmp_path)
    with pytest.raises(InputError, match="installed ROCm"):
        plan(small_artifact(tmp_path / "system", runtime=False))
    artifact = small_artifact(tmp_path / "bundled")
    judge("a" * 20, "failed")
    with pytest.raises(CheckError, match="failed its checks"):
        plan(artifact)
    (artifact / "bin/llama-server").unlink()
    with pytest.raises(CheckError, match="damaged"):
        plan(artifact)


@pytest.mark.parametrize(
    ("model", "mounted"), [("m/a.gguf", "m/a.gguf"), ("m/a-00001-of-00002.gguf", "m"), ("m", "m")]
)
def test_no_more_is_mounted_than_the_model_needs(tmp_path, model, mounted):
    write_tree(tmp_path, {"m/a.gguf": "", "m/a-00001-of-00002.gguf": ""})
    made = server_image.plan(
        small_artifact(tmp_path / "a"), Path("out"), tmp_path / model, ImageChoices()
    )
    (volume,) = yaml.safe_load(made.texts["compose.yaml"])["services"]["llama"]["volumes"]
    assert volume["source"] == str(tmp_path / mounted)


def test_a_builds_key_gives_all_its_wheels_unless_it_failed():
    names = [name.partition("-")[0] for name in planned("", wheels=[store_build("1")]).payload]
    assert names == ["wheels/demo_app", "wheels/demo_runtime"]
    with pytest.raises(CheckError, match="failed its checks"):
        planned("", wheels=[store_build("2", "failed")])


def test_a_stored_wheel_with_a_changed_byte_enters_no_image():
    key = store_build("1")
    wheel = next(iter(planned("", wheels=[key]).payload.values()))
    wheel.chmod(0o644)
    wheel.write_bytes(b"X" + wheel.read_bytes()[1:])
    with pytest.raises(StoreError, match="damaged"):
        planned("", wheels=[key])


def test_a_large_file_that_the_user_replaced_is_not_lost(tmp_path):
    (tmp_path / "ours.whl").write_text("ours")
    planned = context.DockerContext(tmp_path / "image", {}, {"a.whl": tmp_path / "ours.whl"})
    for _ in range(2):
        context.write(planned)
    (tmp_path / "image/a.whl").unlink()
    (tmp_path / "image/a.whl").write_text("the user's")
    with pytest.raises(InputError, match="not as buildkit left it"):
        context.write(planned)
    context.write(replace(planned, payload={}))
    assert (tmp_path / "image/a.whl").read_text() == "the user's"
