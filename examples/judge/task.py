"""A task in KernelBench's form."""

import torch


class Model(torch.nn.Module):  # type: ignore[misc]
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.leaky_relu(x, 0.01)


def get_inputs() -> list[torch.Tensor]:
    return [torch.rand(16, 4096)]


def get_init_inputs() -> list[object]:
    return []
