"""Each primitive has kernels for CPUs and for GPUs, and all of them must run anywhere."""

import pytest

import samebits as sb
from samebits.ops.calls import kernels_for


@pytest.fixture(params=["cpu", "gpu"])
def family(request):
    """Forces each family of kernels in turn."""
    with kernels_for(request.param):
        yield request.param


@pytest.fixture(params=["reference", "cpu", "cuda"])
def on_device(request):
    """Makes each device the default in turn, with its own family of kernels."""
    name = request.getfixturevalue("cuda") if request.param == "cuda" else request.param
    with sb.device(name):
        yield name
