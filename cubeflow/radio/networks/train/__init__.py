"""Train the networks with PyTorch, and export them to ONNX."""
