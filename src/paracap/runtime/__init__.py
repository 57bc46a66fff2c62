"""Load a bundle and caption with it, on ONNX Runtime."""
