"""The script that the sample reports are about."""

import numpy as np

import samebits as sb


@sb.kernel
def last_wins(out):
    out[0] = sb.global_id()


if __name__ == "__main__":
    last_wins.launch(np.zeros(1, np.int64), threads=2, device="reference")
