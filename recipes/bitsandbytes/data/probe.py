"""The checks of bitsandbytes that need its Python side."""

import ctypes
import re
from pathlib import Path

import harness
from harness import NotHereError, WrongError


def imports(order):
    import bitsandbytes
    import torch

    return f"bitsandbytes {bitsandbytes.__version__} imports beside torch {torch.__version__}."


def loads(order):
    import torch

    if not torch.version.hip:
        raise NotHereError(f"torch {torch.__version__} has no ROCm to load the library with.")
    from bitsandbytes import cextension, cuda_specs

    # What the package does on seeing a GPU, which there need not be.
    version = cuda_specs.get_cuda_version_tuple()
    specs = cuda_specs.CUDASpecs((9, 0), cuda_specs.get_cuda_version_string(), version)
    path = cextension.get_cuda_bnb_library_path(specs)
    if not path.exists():
        raise WrongError(f"torch {torch.__version__} asks for {path.name}, which the wheel lacks.")
    ctypes.CDLL(str(path))
    mapped = set(re.findall(r"/.*", Path("/proc/self/maps").read_text()))
    for name in ("libamdhip64", "libhipblas", "librocblas"):
        copies = sorted(file for file in mapped if Path(file).name.startswith(f"{name}.so"))
        if len(copies) > 1:
            raise WrongError(f"Two copies of {name} are loaded: {' and '.join(copies)}.")
    return f"{path.name} loads with torch's own ROCm."


def nf4(device):
    import torch
    from bitsandbytes import functional

    weights = _normal(256, 512).to(device, torch.float16)
    packed, state = functional.quantize_4bit(weights, quant_type="nf4")
    back = functional.dequantize_4bit(packed, state).float().cpu()
    weights = weights.float().cpu()
    error = float((back - weights).norm() / weights.norm())
    # Sixteen levels leave about 9% of a normal distribution. Much less means no rounding at all.
    if not 0.05 < error < 0.11:
        raise WrongError(f"An NF4 round trip is off by {error:.1%}, where 9% is right.")
    return f"An NF4 round trip is off by {error:.1%}"


def int8(device):
    import torch
    from bitsandbytes import functional

    generator = torch.Generator().manual_seed(0)
    # Every side differs, so that a transposed layout shows. The last sums are past float32's.
    cases = ((1, 64, 24, -128), (37, 256, 96, -128), (5, 30, 7, -128), (3, 4096, 40, 100))
    for tokens, inputs, outputs, low in cases:
        a, b = (
            torch.randint(low, 128, (rows, inputs), dtype=torch.int8, generator=generator)
            for rows in (tokens, outputs)
        )
        product = functional.int8_linear_matmul(a.to(device), b.to(device))
        if not torch.equal(product.cpu().long(), a.long() @ b.long().T):
            raise WrongError(
                f"The int8 product of {tokens}x{inputs} and {inputs}x{outputs} is wrong."
            )
    return f"{len(cases)} int8 products are exact"


def qlora(device):
    import bitsandbytes
    import torch

    torch.manual_seed(0)
    width, rank, steps = 128, 32, 40
    frozen = torch.nn.Sequential(
        *(
            bitsandbytes.nn.Linear4bit(width, width, False, torch.float32, quant_type="nf4")
            for _ in range(2)
        )
    ).to(device)
    down, up = (
        torch.nn.Linear(*shape, bias=False).to(device) for shape in ((width, rank), (rank, width))
    )
    torch.nn.init.zeros_(up.weight)
    inputs, wanted = _normal(2, 16, width).to(device)
    optimiser = bitsandbytes.optim.AdamW8bit([down.weight, up.weight], lr=1e-2)
    losses = []
    for _ in range(steps):
        # The adapter lies before a 4-bit layer, so that its gradient passes through one.
        outputs = frozen[1](frozen[0](inputs) + up(down(inputs)))
        loss = torch.nn.functional.mse_loss(outputs, wanted)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    found = f"{steps} QLoRA steps take the loss from {losses[0]:.2f} to {losses[-1]:.2f}"
    if not losses[-1] < losses[0] / 2:
        raise WrongError(f"{found}. It should halve at least.")
    return found


def _normal(*shape):
    import torch

    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def _on_gpu(check):
    def run(order):
        device = harness.gpu(order["target"])
        from bitsandbytes.cextension import lib

        if lib.compiled_with_cuda is not True:
            raise WrongError("bitsandbytes did not load its ROCm library.")
        return f"{check(device)} on {order['target']}."

    return run


if __name__ == "__main__":
    on_gpu = {check.__name__: _on_gpu(check) for check in (nf4, int8, qlora)}
    harness.main({"import": imports, "load": loads, **on_gpu}, on_gpu)
