"""The GPU path. Only backend.py touches CUDA, so the rest also runs on a CPU."""
