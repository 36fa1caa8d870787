"""Run by the user's Python. Some wheels list a card, and abort at the first matrix product."""

import torch

print("@imported", flush=True)
if torch.cuda.is_available():
    left, right = torch.randn(256, 256), torch.randn(256, 256)
    for device in range(torch.cuda.device_count()):
        product = left.to(f"cuda:{device}") @ right.to(f"cuda:{device}")
        if not torch.allclose(product.cpu(), left @ right, rtol=1e-2, atol=1e-2):
            raise SystemExit(f"The product on GPU {device} differs from the CPU's.")
    print("@multiplied")
