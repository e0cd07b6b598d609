"""Loading a user's weights file into a timm network. Every weight of the network's part of the file is used."""

import inspect
import logging
import re
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from fbcc.basics.errors import BadInput
from fbcc.basics.wording import abbreviate_list
from fbcc.storage.tensor_files import read_tensor_file

log = logging.getLogger(__name__)

HEADS = re.compile(r"(fc|classifier|\w*head\w*|projector|projection|predictor|prototypes|decoder\w*|mask_token)(\.|$)")
"""The names of what trainers put on top of a network. The features lie below all of that."""
PREFERRED = re.compile(r"teacher|(^|[._])ema\.")
"""The copy that a trainer's own evaluation takes, where it is not the first."""
LAST_RESORT = re.compile(r"momentum|encoder_k|target")


def load_weights_file(network: nn.Module, file: Path, arch: str) -> None:
    if not file.is_file():
        raise BadInput(f"teacher.pretrained: {file} does not exist")
    tensors = {name: value for name, value in read_tensor_file(file).items() if isinstance(value, Tensor)}
    prefix = _find_prefix(tensors, network)
    if prefix:
        log.info("Taking the weights under %s in %s", prefix.removesuffix("."), file.name)
    weights = {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
    misfit = f"{file} does not fit teacher.arch={arch}"
    try:
        # timm passes its own downloads through this function, which fits position embeddings to the input size.
        adapt = getattr(inspect.getmodule(type(network)), "checkpoint_filter_fn", None)
        missing, unused = network.load_state_dict(adapt(weights, network) if adapt else weights, strict=False)
    except Exception as error:  # The adapter and the shape check each fail in their own way.
        raise BadInput(f"{misfit}: {str(error)[:300]}") from error
    config: Any = network.pretrained_cfg
    unused = [name for name in unused if not (HEADS.match(name) or name.startswith(config["classifier"] or "."))]
    advice = "Set teacher.arch to the timm name of the file's own network"
    if missing:
        raise BadInput(f"{misfit}: it lacks {missing[0]}, and begins with {abbreviate_list(list(tensors))}. {advice}")
    if unused:
        raise BadInput(f"{misfit}: these weights would go unused: {abbreviate_list(unused)}. {advice}")


def _find_prefix(tensors: dict[str, Tensor], network: nn.Module) -> str:
    """Return what stands before the network's own names, such as `state_dict.module.encoder_q.`."""
    names = list(network.state_dict())
    prefixes = dict.fromkeys(name[: dot.end()] for name in tensors for dot in re.finditer(r"^|\.", name))
    matches = {prefix: sum(prefix + name in tensors for name in names) for prefix in prefixes}
    most = max(matches.values(), default=0)
    best = [prefix for prefix, count in matches.items() if count == most > 0]
    return min(best, key=lambda prefix: (not PREFERRED.search(prefix), bool(LAST_RESORT.search(prefix))), default="")
