"""These tests need PyTorch, which is an extra."""

from importlib.util import find_spec

import pytest

if not find_spec("torch"):

    class _Skipped(pytest.Module):
        def collect(self):
            pytest.skip("PyTorch is not installed")

    def pytest_pycollect_makemodule(module_path, parent):
        return _Skipped.from_parent(parent, path=module_path)


@pytest.fixture
def place(device):
    """Where tensors are made to run on each of samebits' devices in turn."""
    import samebits as sb

    with sb.device(device):
        yield "cuda" if device == "cuda" else "cpu"
