"""The two libraries that run a model: PyTorch, and ONNX Runtime."""
