"""The README's programs. Each stands alone, and prints the digest that is in its last comment."""

import contextlib
import io
import re
import runpy
import tempfile
from pathlib import Path
from typing import Any, NamedTuple


class Program(NamedTuple):
    source: str

    @property
    def digest(self) -> str:
        return self.source.rpartition("# ")[2].strip()

    def run(self) -> tuple[str, dict[str, Any]]:
        """What it prints on the default device, and the names that it defines."""
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as printed:
            script = Path(folder, "program.py")
            script.write_text(self.source, encoding="utf-8")
            names = runpy.run_path(str(script))
        return printed.getvalue().strip(), names


_TEXT = (Path(__file__).parent.parent / "README.md").read_text(encoding="utf-8")
SIMULATION, TRAINING, KERNELS = map(Program, re.findall(r"(?s)```python\n(.*?)```", _TEXT))
