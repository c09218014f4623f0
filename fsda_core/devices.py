import torch
from torch import Tensor


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor.to(device)`, which from the CPU does not wait for the work that a GPU has queued."""
    return tensor if tensor.device == device else tensor.to(device, non_blocking=tensor.is_cpu)
