"""Actors step environments and stream rows to the learner. Nothing here imports torch."""
