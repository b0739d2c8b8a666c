"""The learner: batched inference, unrolls, replay and training. It imports no environment."""
