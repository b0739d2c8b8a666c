"""The live page of `seedbed dashboard`, which every run also serves for itself."""
