"""Run by the Python that has sushie: `sushie_peer.py LOCUS.npz ...` prints each locus's credible sets and CPU time."""

import json
import sys
import time

import jax
import numpy as np
from sushie.infer_ss import infer_sushie_ss

jax.config.update("jax_enable_x64", True)  # Its command does the same.

for path in [sys.argv[1], *sys.argv[1:]]:  # The first run compiles it.
    locus, began = np.load(path), time.process_time()
    sets = infer_sushie_ss(list(locus["r"]), locus["n"][:, None], list(locus["z"])).cs
    members = [locus["ids"][rows["SNPIndex"].to_numpy()].tolist() for rows in sets.partition_by("CSIndex")]
    print("sets", json.dumps([members, time.process_time() - began]), flush=True)
