import hashlib
import struct
import sys

import numpy as np
import pytest

import samebits as sb


def u64(*numbers):
    return b"".join(number.to_bytes(8, "little") for number in numbers)


def test_the_format_is_the_documented_one():
    stream = b"samebits fingerprint 1\n" + b"T" + u64(4)
    stream += b"A" + u64(5) + b"int16" + u64(2, 1, 3) + struct.pack("<3h", 1, -2, 3)
    stream += b"A" + u64(7) + b"float64" + u64(0) + struct.pack("<d", 0.5)
    stream += b"T" + u64(2) + b"N" + b"A" + u64(4) + b"bool" + u64(0) + b"\1"
    stream += b"D" + u64(2)
    stream += b"S" + u64(1) + b"z" + b"A" + u64(5) + b"int64" + u64(0) + struct.pack("<q", -7)
    stream += b"S" + u64(2) + b"ab" + b"S" + u64(2) + "é".encode()
    digest = sb.fingerprint(np.array([[1, -2, 3]], np.int16), 0.5, (None, True), {"ab": "é", "z": -7})
    assert digest == hashlib.sha256(stream).hexdigest()
    assert digest == "ca27250fadf6dfcab8d6a51fba469c7fd08c8e3cf015f97023e7d0bab3862945"


def test_different_values_differ():
    x = np.zeros(4, np.float32)
    values = [(), ((),), (x,), ((x,),), (x[:2], x[2:]), (x.reshape(2, 2),), (x.view(np.int32),), (-x,), ({},)]
    values += [
        (0,),
        (0.0,),
        (False,),
        ("",),
        (None,),
        (np.zeros(1),),
        (np.zeros((0, 1)),),
        (np.zeros((1, 0)),),
    ]
    values += [(x.view(np.float16),), (x.view(sb.bf16),), ({"a": 1},), (("a", 1),)]
    assert len({sb.fingerprint(*value) for value in values}) == len(values)


@pytest.mark.parametrize("chunk_bytes", [8, 100, 1 << 24])
def test_device_strides_and_chunks_do_not_matter(device, monkeypatch, chunk_bytes):
    host = np.arange(120, dtype=np.float32).reshape(4, 5, 6)
    expected = sb.fingerprint(host.T[::-2].copy())
    monkeypatch.setattr(sys.modules[sb.fingerprint.__module__], "_CHUNK_BYTES", chunk_bytes)
    assert sb.fingerprint(sb.asarray(host, device=device).T[::-2]) == expected
    assert sb.fingerprint(host.astype(">f4").T[::-2]) == expected


def test_equal_values_agree():
    assert sb.fingerprint({"a": 1, "b": [2.0]}) == sb.fingerprint({"b": (np.array(2.0),), "a": np.int64(1)})


def test_what_has_no_bytes_is_refused():
    loop = []
    loop.append(loop)
    for value in (object(), {1}, np.array([None]), np.ma.array([1]), 2**64, loop):
        with pytest.raises(sb.LaunchError):
            sb.fingerprint(value)
