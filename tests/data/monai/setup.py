"""Stands in for MONAI's: it reads the same variables, and compiles one kernel with hipcc."""

import os
import runpy
import subprocess
from pathlib import Path

from setuptools import setup

if os.environ.get("BUILD_MONAI") == os.environ.get("FORCE_CUDA") == "1":
    assert Path(os.environ["CPATH"], "hip/hip_runtime.h").exists()
    assert Path(os.environ["LIBRARY_PATH"], "libamdhip64.so").exists()
    targets = [f"--offload-arch={name}" for name in os.environ["PYTORCH_ROCM_ARCH"].split(";")]
    hipcc = [f"{os.environ['ROCM_HOME']}/bin/hipcc", *targets, "-shared", "-fPIC"]
    subprocess.run([*hipcc, "scale.hip", "-o", "monai/_C.so"], check=True)

setup(
    name="monai",
    version=runpy.run_path("monai/_version.py")["get_versions"]()["version"],
    packages=["monai"],
    package_data={"monai": ["*.so"]},
    install_requires=["torch>=2.4", "numpy"],
)
