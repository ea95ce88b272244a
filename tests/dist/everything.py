"""All that is tried at one rank count, in one job: `python everything.py DEVICE FOLDER SWEEP_CALLS`."""

import json
import sys

import behaviour
import cases
import sweep

import samebits as sb

device, folder, calls = sys.argv[1:]
with sb.device(device):
    digests = cases.digests(cases.distributed, folder)
# The reference needs no compiling, and these are about the ranks.
with sb.device("reference" if device == "cpu" else device):
    behaviour.check_all(folder)
    sweep.sweep(100 * sb.dist.size(), int(calls))
if sb.dist.rank() == 0:
    print(json.dumps(digests))
