"""A torch extension whose host code, too, includes and links ROCm without saying where it is."""

from dataclasses import dataclass

from buildkit.plan import Job
from buildkit.steps.torch_extension import TorchExtension


@dataclass(frozen=True, kw_only=True)
class ExtensionWithRocmOnPaths(TorchExtension):
    def environment(self, job: Job) -> dict[str, str]:
        variables = super().environment(job)
        root = variables["ROCM_HOME"]
        return {"CPATH": f"{root}/include", "LIBRARY_PATH": f"{root}/lib", **variables}
