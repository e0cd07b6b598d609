"""Putting a model into another program: as an ONNX file, or behind HTTP."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reports to its makers unless this is set first.
