import pytest

import samebits as sb


@pytest.fixture
def read(tmp_path):
    pytest.importorskip("pyarrow")

    def read(content, name="graph.txt", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return sb.graph.read(tmp_path / name, **options)

    return read
