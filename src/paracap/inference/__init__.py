"""Load a bundle and caption with it: search, filters and the ONNX Runtime back end. No PyTorch."""
