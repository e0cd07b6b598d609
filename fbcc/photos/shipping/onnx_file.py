"""Writing a model as one ONNX file, which is first run and compared with the model."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from PIL import Image

from fbcc.basics.errors import RunFailed
from fbcc.basics.version import __version__
from fbcc.data.entries import read_one
from fbcc.data.inputs import RowShape, chunks
from fbcc.model.model import Model
from fbcc.photos.shipping.graph import Graph
from fbcc.storage import outputs

OUTPUTS = ["cluster", "confidence", "probabilities", "unfamiliar"]
TRIED = 32


@torch.no_grad()
def export(model: Model, target: Path) -> dict[str, Any]:
    graph, tried, embedded = Graph(model).eval(), _examples(model), model.takes_embeddings
    output_names = OUTPUTS[: len(graph(torch.from_numpy(tried[:2])))]
    free = dict(enumerate(map(torch.export.Dim, ["batch"] if embedded else ["batch", "height", "width"])))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                graph,
                (torch.from_numpy(tried[:2]),),
                input_names=["embeddings" if embedded else "images"],
                output_names=output_names,
                dynamic_shapes=[free],
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise RunFailed(
            f"this model uses an operation that ONNX lacks: {str(error.__cause__ or error)[:500]}"
        ) from error

    assert program is not None
    proto = program.model_proto
    proto.producer_name, proto.producer_version = "fbcc", __version__
    proto.metadata_props.add(key="clusters", value=json.dumps(model.summary()["clusters"]))
    for node in proto.graph.node:
        node.ClearField("metadata_props")  # Stack traces, with this machine's paths.
    _require_agreement(content := proto.SerializeToString(), model, tried)
    outputs.write(target, content)
    given = f"float32 (batch, {tried.shape[1]})" if embedded else "uint8 (batch, height, width, 3)"
    return {"file": str(target), "bytes": len(content), "input": given, "outputs": output_names}


def _examples(model: Model) -> np.ndarray:
    random = np.random.default_rng(0)
    if isinstance(model.shape, RowShape):
        return random.normal(size=(TRIED, model.shape.width)).astype(np.float32)
    size = model.shape.size
    blots = map(Image.fromarray, random.integers(0, 256, (TRIED, 4, 4, 3), np.uint8))
    return np.stack([np.asarray(blot.resize((size + 9, size + 4))) for blot in blots])


def _require_agreement(content: bytes, model: Model, tried: np.ndarray) -> None:
    """A plug-in's network may do something that the exporter records wrongly."""
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    (theirs,) = session.run(["probabilities"], {session.get_inputs()[0].name: tried})
    inputs = model.inputs_of(np.stack([read_one(example, model.shape) for example in tried]))
    ours = torch.cat([model(chunk).log_scores.softmax(dim=1).cpu() for chunk in chunks(inputs, model.device)])
    if not (gap := np.median(np.abs(ours.numpy() - theirs).max(axis=1))) < 0.05:
        raise RunFailed(f"the ONNX graph's probabilities differ from the model's by {gap:.2f}, so it was not written")
