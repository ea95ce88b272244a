"""These tests need PyTorch, which is an extra."""

from importlib.util import find_spec

import pytest

if not find_spec("torch"):

    class _Skipped(pytest.Module):
        def collect(self):
            pytest.skip("PyTorch is not installed")

    def pytest_pycollect_makemodule(module_path, parent):
        return _Skipped.from_parent(parent, path=module_path)
