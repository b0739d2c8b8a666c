"""The run folder and its checkpoints. Nothing is pickled."""
