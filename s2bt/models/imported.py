"""Published PyTorch weights as encoders, with the band order and scaling they were trained with."""

import dataclasses
from pathlib import Path

import numpy as np
import safetensors.numpy

from s2bt import bands
from s2bt.errors import S2btError
from s2bt.hub import download
from s2bt.models.spec import DENSENET121, EncoderSpec
from s2bt.models.torch_file import read_state_dict
from s2bt.models.weights import Weights

PUBLISHED = {
    "imagenet": ("timm/resnet50.a1_in1k", "model.safetensors"),
    "densenet": ("timm/densenet121.tv_in1k", "model.safetensors"),
    "ssl4eo-moco": ("torchgeo/resnet50_sentinel2_all_moco", "resnet50_sentinel2_all_moco-df8b932e.pth"),
    "ssl4eo-dino": ("torchgeo/resnet50_sentinel2_all_dino", "resnet50_sentinel2_all_dino-d6c330e9.pth"),
}
_SPECS = {  # By the number of input channels.
    3: EncoderSpec(
        bands.RGB,
        mean=tuple(bands.WHITE_8BIT * value for value in (0.485, 0.456, 0.406)),
        std=tuple(bands.WHITE_8BIT * value for value in (0.229, 0.224, 0.225)),
        ceiling=bands.WHITE_8BIT,
    ),
    13: EncoderSpec(bands.ALL, mean=(0.0,) * 13, std=(1.0,) * 13, resize=224),
}
_NORM_NAMES = {"weight": "gamma", "bias": "beta", "running_mean": "moving_mean", "running_var": "moving_variance"}
_BACKBONE = ("conv1", "bn1", "layer", "features.")
_FIRST = "layer1.0.conv3.weight"


def import_network(name: str) -> tuple[EncoderSpec, Weights]:
    """Three input channels mean ImageNet's conventions, and thirteen SSL4EO-S12's."""
    path = Path(name) if Path(name).is_file() else download(*PUBLISHED[name])
    try:
        tensors = safetensors.numpy.load_file(path) if path.suffix == ".safetensors" else read_state_dict(path)
    except safetensors.SafetensorError as error:
        raise S2btError(f"{path} is damaged ({error}). Download it again.") from None
    dense = "features.conv0.weight" in tensors
    # A training checkpoint holds two networks. MoCo publishes its query encoder, and DINO its teacher.
    prefixes = [key.removesuffix(_FIRST) for key in tensors if key.endswith(_FIRST)]
    prefix = min(prefixes, key=lambda prefix: "encoder_k" in prefix or "student" in prefix, default="")
    stem = tensors.get("features.conv0.weight" if dense else f"{prefix}conv1.weight")
    if not (dense or prefixes) or stem is None or stem.shape[1] not in _SPECS:
        raise S2btError(f"{path} is not a PyTorch ResNet50 or DenseNet121 with 3 or 13 bands. Give one, or a folder.")
    weights = {}
    for key, tensor in tensors.items():
        layer, _, variable = key.removeprefix(prefix).rpartition(".")
        if key.startswith(prefix) and layer.startswith(_BACKBONE) and variable in _NORM_NAMES:
            kernel = tensor.ndim == 4
            array = tensor.transpose(2, 3, 1, 0) if kernel else tensor
            weights[f"{layer}/{'kernel' if kernel else _NORM_NAMES[variable]}"] = array.astype(np.float32)
    spec = _SPECS[stem.shape[1]]
    return dataclasses.replace(spec, dense=True, blocks=DENSENET121) if dense else spec, weights
