"""The checks of bitsandbytes that need its Python side."""

import contextlib
import ctypes
import re
from pathlib import Path

import harness
from harness import NotHereError, WrongError

# By the name that ends the library's functions: torch's name, the error allowed as a share of the
# largest value, and the most rows for which gfx9 multiplies in a 4-bit kernel.
KINDS = {"fp16": ("float16", 4e-3, 4), "bf16": ("bfloat16", 3e-2, 4), "fp32": ("float32", 1e-4, 2)}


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

    for name, _, _ in KINDS.values():
        weights = _normal(256, 512).to(device, getattr(torch, name))
        packed, state = functional.quantize_4bit(weights, quant_type="nf4")
        back = functional.dequantize_4bit(packed, state).float().cpu()
        weights = weights.float().cpu()
        error = float((back - weights).norm() / weights.norm())
        # Sixteen levels leave about 9% of a normal distribution. Much less means no rounding.
        if not 0.05 < error < 0.11:
            raise WrongError(f"An NF4 round trip in {name} is off by {error:.1%}: 9% is right.")
    return f"NF4 round trips in {', '.join(KINDS)} are off by {error:.0%}, as 4 bits must be,"


def product(device):
    """Generating a token multiplies a few rows in a kernel of its own. Training never does."""
    import bitsandbytes
    import torch
    from bitsandbytes import functional

    for kind, (name, tolerance, most) in KINDS.items():
        values = _normal(24 + most, 2176).to(device, getattr(torch, name))
        packed, state = functional.quantize_4bit(
            values[:24], quant_type="nf4", compress_statistics=True
        )
        weights = functional.dequantize_4bit(packed, state).cpu().double()
        for count in range(1, most + 1):
            rows = values[-count:]
            with _results_of(f"cgemm_4bit_{kind}", f"cgemm_4bit_inference_naive_{kind}") as calls:
                found = bitsandbytes.matmul_4bit(rows, packed.t(), state).cpu()
            if count == 1 and not calls:
                raise WrongError(f"The 4-bit kernel was not used for one row of {name}.")
            right = rows.cpu().double() @ weights.T
            error = float((found - right).abs().max() / right.abs().max())
            if not error < tolerance:
                raise WrongError(f"The 4-bit product of {count}x2176 {name} is off by {error:.0e}.")
    return f"The 4-bit products that generate tokens are right in {', '.join(KINDS)}"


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
        what = f"int8 product of {tokens}x{inputs} and {inputs}x{outputs}"
        with _results_of("cigemmlt_32") as statuses:
            found = functional.int8_linear_matmul(a.to(device), b.to(device))
        if not torch.equal(found.cpu().long(), a.long() @ b.long().T):
            raise WrongError(f"The {what} is wrong.")
        if inputs % 4 == 0 and statuses != [0]:  # the library is not asked for other sizes
            raise WrongError(
                f"The library did not make the {what}, and torch's slow one stood in. "
                "This torch's rocBLAS may lack the card: `buildkit doctor --python` tells."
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


@contextlib.contextmanager
def _results_of(*functions):
    """What these functions of the library return meanwhile: a right answer may be torch's."""
    from bitsandbytes.cextension import lib

    results, real = [], {name: getattr(lib, name) for name in functions}

    def watched(function):
        def call(*arguments):
            results.append(function(*arguments))
            return results[-1]

        return call

    vars(lib).update({name: watched(function) for name, function in real.items()})
    try:
        yield results
    finally:
        vars(lib).update(real)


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
    on_gpu = {check.__name__: _on_gpu(check) for check in (nf4, product, int8, qlora)}
    harness.main({"import": imports, "load": loads, **on_gpu})
