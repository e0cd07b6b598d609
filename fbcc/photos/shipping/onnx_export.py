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
from fbcc.data.entries import read_entry
from fbcc.data.inputs import RowShape, iter_chunks
from fbcc.model.model import Model
from fbcc.photos.shipping.onnx_graph import PredictionGraph
from fbcc.storage import outputs

OUTPUT_NAMES = ["cluster", "confidence", "probabilities", "unfamiliar"]
EXAMPLE_COUNT = 32


@torch.no_grad()
def export_onnx(model: Model, target: Path) -> dict[str, Any]:
    """Write the file, and return the description that `fbcc model export --json` prints."""
    graph = PredictionGraph(model).eval()
    examples = _make_examples(model)
    output_names = OUTPUT_NAMES[: len(graph(torch.from_numpy(examples[:2])))]
    are_embeddings = model.takes_embeddings
    axis_names = ["batch"] if are_embeddings else ["batch", "height", "width"]
    dynamic_dimensions = {axis: torch.export.Dim(name) for axis, name in enumerate(axis_names)}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                graph,
                (torch.from_numpy(examples[:2]),),
                input_names=["embeddings" if are_embeddings else "images"],
                output_names=output_names,
                dynamic_shapes=[dynamic_dimensions],
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error)[:500]
        raise RunFailed(f"this model uses an operation that ONNX lacks: {cause}") from error

    assert program is not None
    proto = program.model_proto
    proto.producer_name, proto.producer_version = "fbcc", __version__
    proto.metadata_props.add(key="clusters", value=json.dumps(model.summary()["clusters"]))
    for node in proto.graph.node:
        node.ClearField("metadata_props")  # Stack traces, with this machine's paths.
    content = proto.SerializeToString()
    _require_agreement(content, model, examples)
    outputs.write(target, content)
    input_type = f"float32 (batch, {examples.shape[1]})" if are_embeddings else "uint8 (batch, height, width, 3)"
    return {"file": str(target), "bytes": len(content), "input": input_type, "outputs": output_names}


def _make_examples(model: Model) -> np.ndarray:
    rng = np.random.default_rng(0)
    if isinstance(model.shape, RowShape):
        return rng.normal(size=(EXAMPLE_COUNT, model.shape.width)).astype(np.float32)
    size = model.shape.size
    blots = map(Image.fromarray, rng.integers(0, 256, (EXAMPLE_COUNT, 4, 4, 3), np.uint8))
    return np.stack([np.asarray(blot.resize((size + 9, size + 4))) for blot in blots])


def _require_agreement(content: bytes, model: Model, examples: np.ndarray) -> None:
    """Compare the ONNX graph with the model. A plug-in's network may do what the exporter records wrongly."""
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    (actual,) = session.run(["probabilities"], {session.get_inputs()[0].name: examples})
    inputs = model.prepare_inputs(np.stack([read_entry(example, model.shape) for example in examples]))
    expected = torch.cat([model(chunk).log_scores.softmax(dim=1).cpu() for chunk in iter_chunks(inputs, model.device)])
    gap = np.median(np.abs(expected.numpy() - actual).max(axis=1))
    if not gap < 0.05:  # Also for NaN.
        raise RunFailed(f"the ONNX graph's probabilities differ from the model's by {gap:.2f}, so it was not written")
