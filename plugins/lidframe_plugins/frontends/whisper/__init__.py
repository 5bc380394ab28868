"""Whisper's encoder and language logits on ONNX Runtime."""
