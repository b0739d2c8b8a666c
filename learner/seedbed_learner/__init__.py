"""The learner: batched inference, unrolls, replay and training. It imports no environment."""

import os
import sys

# OpenMP's idle threads spin by default, on the very cores that serving and the actors need. It
# reads this once, as torch loads.
if "torch" not in sys.modules:
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
