"""Complex `sb.Array`s: their views, copies, casts and fingerprints, and other libraries."""

import hashlib
import pickle
import struct

import numpy as np
import pytest
from device_names import sharing_devices

import samebits as sb

pytestmark = pytest.mark.parametrize("dtype", [sb.c64, sb.c128])


def sample(dtype):
    return (np.arange(24) - 1j * np.arange(24, 48)).astype(dtype).reshape(2, 3, 4)


def test_creation_and_fills(dtype, device):
    assert sb.zeros(3, dtype, device=device).tolist() == [0j] * 3
    assert sb.full(2, 1 - 2j, dtype, device=device).tolist() == [1 - 2j] * 2
    assert sb.arange(3, dtype=dtype, device=device).tolist() == [0, 1, 2]
    assert sb.full(1, dtype(1j), device=device).dtype == dtype
    signed = sb.full(2, complex(0, -0.0), dtype, device=device)
    assert np.signbit(signed.imag.numpy()).all()


def test_views_share_the_memory(dtype, device):
    host = sample(dtype)
    array = sb.asarray(host, device=device, copy=True)
    for z in (host, array):
        z.real[0] = 7
        z[:, ::2].imag = z[:, 1:].real
        z[1, ::-1] = z[1]
        z[0, 0] = np.arange(4, dtype=np.int8)
        z.view(z.real.dtype)[1, 1, 1] = -3
        z.T[2] = 2 + 1j
    assert np.array_equal(array.numpy(), host)
    assert np.array_equal(pickle.loads(pickle.dumps(array.T)).numpy(), host.T)
    assert array[1, 2, 3].item() == complex(array[1, 2, 3]) == host[1, 2, 3]
    assert array.real.imag.tolist() == host.real.imag.tolist()


def test_casts(dtype, device):
    array = sb.asarray([0, 1j, 2.1 + 0.1j], dtype, device=device)
    for other in (sb.c64, sb.c128, bool):
        assert array.astype(other).tobytes() == array.numpy().astype(other).tobytes()
    with pytest.raises(sb.LaunchError, match="would lose the imaginary part"):
        array.astype(sb.f64)
    with pytest.raises(sb.LaunchError, match="would lose the imaginary part"):
        array.real[...] = array


def test_a_plan_fills_and_copies(dtype, device):
    source, target = (sb.zeros((3, 2), dtype, device=device) for _ in range(2))
    with sb.record() as plan:
        target[...] = source[::-1]
        target[0] = 2 - 1j
    source[...] = sample(dtype)[0, :, :2]
    plan.run()
    assert target.tolist() == [[2 - 1j] * 2, *source.tolist()[1::-1]]


def test_a_fingerprint_hashes_each_element_as_its_two_parts(dtype, device):
    host, name = sample(dtype)[0].T, np.dtype(dtype).name.encode()
    header = b"samebits fingerprint 1\nT" + struct.pack("<Q", 1) + b"A" + struct.pack("<Q", len(name)) + name
    expected = hashlib.sha256(header + struct.pack("<3Q", 2, 4, 3) + host.tobytes()).hexdigest()
    swapped = host.astype(host.dtype.newbyteorder())
    assert {sb.fingerprint(each) for each in (host, sb.asarray(host, device=device), swapped)} == {expected}
    assert sb.fingerprint(1j) == sb.fingerprint(sb.c128(1j))


@sharing_devices
def test_dlpack_shares_both_ways(dtype, device):
    torch = pytest.importorskip("torch")
    array = sb.asarray(sample(dtype), device=device)[:, ::2]
    tensor = torch.from_dlpack(array)
    sb.asarray(tensor).imag[...] = 5
    assert np.array_equal(tensor.cpu().numpy(), sample(dtype)[:, ::2].real + 5j)
    assert np.array_equal(array.numpy(), tensor.cpu().numpy())
    with pytest.raises(sb.LaunchError, match="resolve_conj"):
        sb.asarray(tensor.conj())
