"""One rank count's job: `python everything.py DEVICE FOLDER [reach] [behaviour] [sweep]`."""

import json
import sys

import behaviour
import cases
import sweep

import samebits as sb

device, folder, *parts = sys.argv[1:]
with sb.device(device):
    digests = cases.digests(cases.distributed, folder)
# The reference needs no compiling, and these are about the ranks.
with sb.device("reference" if device == "cpu" else device):
    if "reach" in parts:
        behaviour.check_rows_out_of_reach()
    if "behaviour" in parts:
        behaviour.check_all(folder)
    if "sweep" in parts:
        sweep.sweep(18, 16)
if sb.dist.rank() == 0:
    print(json.dumps(digests))
