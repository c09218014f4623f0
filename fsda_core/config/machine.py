"""The settings that depend on what the machine has."""

import os
import shutil

import torch
from detectron2.config import CfgNode

from ..errors import UserError
from .checks import check_core_config


def complete_config(cfg: CfgNode) -> None:
    """Choose the device and the test size where they are left open, and check the core's keys."""
    cfg.INPUT.MAX_SIZE_TEST = cfg.INPUT.MAX_SIZE_TEST or cfg.INPUT.MAX_SIZE_TRAIN
    check_core_config(cfg)
    if cfg.MODEL.DEVICE == "auto":
        cfg.MODEL.DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
    if cfg.MODEL.DEVICE == "cuda" and torch.cuda.is_available() and "LOCAL_RANK" in os.environ:
        _take_own_gpu()
    try:
        torch.zeros(1, device=cfg.MODEL.DEVICE)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(
            f"MODEL.DEVICE is {cfg.MODEL.DEVICE!r}, which this machine or this build of torch "
            "does not have. Pass MODEL.DEVICE auto."
        ) from error


def leaves_gpu_unused(cfg: CfgNode) -> bool:
    has_gpu = torch.cuda.is_available() or shutil.which("nvidia-smi") is not None
    return has_gpu and cfg.MODEL.DEVICE == "cpu"


def training_dtype(cfg: CfgNode) -> torch.dtype:
    if cfg.SOLVER.PRECISION != "auto":
        return getattr(torch, cfg.SOLVER.PRECISION)
    device = torch.device(cfg.MODEL.DEVICE).type
    if device == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    # Emulated bfloat16 is slower than float32.
    native = device == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def decoding_threads(cfg: CfgNode) -> int:
    wanted = cfg.DATALOADER.NUM_WORKERS
    return min(8, torch.get_num_threads()) if wanted < 0 else max(wanted, 1)


def _take_own_gpu() -> None:
    if (rank := int(os.environ["LOCAL_RANK"])) >= (count := torch.cuda.device_count()):
        raise UserError(
            f"There are more processes than the {count} GPUs of this machine. Lower --num-gpus, or "
            "pass MODEL.DEVICE cpu."
        )
    torch.cuda.set_device(rank)
