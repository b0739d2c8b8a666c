"""Benchmarks. Run a script with a Python that has this checkout installed as editable.

learning/  `make learn`: whether each agent learns each task
peers/     `make bench`: the workloads w1.toml to w5.toml, against other libraries
micro/     one part at a time: serving, sampling, the replay's memory and checkpoint
gpu.py     `make bench-gpu`; simulated.py is its stand-in on a small machine
callbacks.py  what a callback and a logger cost on W4
dashboard.py  how soon the dashboard follows a run, how fast it opens, and what it costs W4
common/    what the scripts share
"""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# gRPC would log every connection that a learner's end closes.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
