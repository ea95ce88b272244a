"""A stand-in for NVIDIA's driver, beneath the real cuda-bindings. It runs no kernel.

The bindings find the driver's functions once, so each mock needs a process of its own.
"""

import ctypes
from collections import Counter

# All that the bindings take from the library itself. Built as libcuda.so.1.
SHIM = """
int (*look_up)(const char *, void **, int);
int cuGetProcAddress_v2(const char *name, void **function, int version) {
    return look_up(name, function, version);
}
"""

INVALID_VALUE, NOT_SUPPORTED = 1, 801
ATTRIBUTES = {"shared": 8, "multiprocessors": 16, "major": 75, "cooperative": 95, "pools": 115, "mps": 133}

_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * 6)
_LOOK_UP = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p), ctypes.c_int)


def word(address):
    return ctypes.c_uint64.from_address(address)


def integer(address):
    return ctypes.c_int.from_address(address)


class Driver:
    """It refuses what a driver of that `version` would. Each of `gpus` overrides some of `ATTRIBUTES`."""

    def __init__(self, library, version=13000, gpus=({},)):
        usual = {
            "shared": 48 * 1024,
            "multiprocessors": 4,
            "major": 9,
            "cooperative": 1,
            "pools": 1,
            "mps": 0,
        }
        self.version, self.gpus = version, [usual | gpu for gpu in gpus]
        self.calls = Counter()
        self.flags = []  # the answers to reads of one byte
        self.waits = []  # pairs of streams: the second waits for the first
        self.grids = []  # the number of blocks along x of each plain launch
        self.blocks = {}  # by address: the memory, and its GPU
        self._context, self._handles, self._recorded = 0, 1000, None
        self._bodies, self._nodes_in_bodies, self._kept = set(), set(), [_LOOK_UP(self._look_up)]
        hook = ctypes.c_void_p.in_dll(ctypes.CDLL(library), "look_up")
        hook.value = ctypes.cast(self._kept[0], ctypes.c_void_p).value

    def _look_up(self, name, function, version):
        name = name.decode()

        def call(*args):
            self.calls[name] += 1
            if name == "cuGraphAddNode" and version >= 12030:  # without the list of the edges' kinds
                args = args[:3] + args[4:]
            return getattr(self, name, lambda *_: 0)(*args) or 0

        self._kept.append(_FUNCTION(call))
        function[0] = ctypes.cast(self._kept[-1], ctypes.c_void_p).value if version <= self.version else None
        return 0

    def _new(self, result, *_):
        self._handles += 1
        word(result).value = self._handles

    cuStreamCreate = cuEventCreate = cuModuleLoadDataEx = cuModuleGetFunction = _new
    cuGraphCreate = cuGraphAddEmptyNode = cuGraphInstantiateWithFlags = cuGraphConditionalHandleCreate = _new

    def cuGetProcAddress(self, name, result, version, flags, status, *_):
        if status:
            integer(status).value = 0
        function = ctypes.cast(result, ctypes.POINTER(ctypes.c_void_p))
        return self._look_up(ctypes.string_at(name), function, version & 0xFFFF)

    def cuDriverGetVersion(self, result, *_):
        integer(result).value = self.version

    def cuDeviceGetCount(self, result, *_):
        integer(result).value = len(self.gpus)

    def cuDeviceGet(self, result, ordinal, *_):
        integer(result).value = ordinal & 0xFF

    def cuDeviceGetAttribute(self, result, attribute, ordinal, *_):
        values = {ATTRIBUTES[name]: value for name, value in self.gpus[ordinal & 0xFF].items()}
        integer(result).value = values.get(attribute & 0xFFFF, 0)

    def cuDevicePrimaryCtxRetain(self, result, ordinal, *_):
        word(result).value = 1 + (ordinal & 0xFF)

    def cuCtxGetCurrent(self, result, *_):
        word(result).value = self._context

    def cuCtxSetCurrent(self, context, *_):
        self._context = context

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, result, *_):
        integer(result).value = 2

    def cuLaunchKernelEx(self, config, *_):
        self.grids.append(integer(config).value)

    def cuEventRecord(self, event, stream, *_):
        self._recorded = stream

    def cuStreamWaitEvent(self, stream, *_):
        self.waits.append((self._recorded, stream))

    # Memory

    def cuMemGetInfo(self, free, total, *_):
        word(free).value = word(total).value = 1 << 30

    def cuMemPoolCreate(self, result, *_):
        return self._new(result) if self.gpus[self._context - 1]["pools"] else NOT_SUPPORTED

    def cuMemAlloc(self, result, nbytes, *_):
        memory = ctypes.create_string_buffer(nbytes + 256)
        word(result).value = address = ctypes.addressof(memory) // 256 * 256 + 256
        self.blocks[address] = memory, self._context - 1

    def cuMemFree(self, address, *_):
        del self.blocks[address]

    cuMemAllocFromPoolAsync, cuMemFreeAsync = cuMemAlloc, cuMemFree

    def cuPointerGetAttribute(self, result, attribute, address, *_):
        if address not in self.blocks:
            return INVALID_VALUE
        integer(result).value = self.blocks[address][1]

    def cuMemcpyHtoDAsync(self, target, source, nbytes, *_):
        ctypes.memmove(target, source, nbytes)

    cuMemcpyDtoDAsync = cuMemcpyHtoDAsync

    def cuMemcpyDtoHAsync(self, target, source, nbytes, *_):
        ctypes.memmove(target, bytes([self.flags.pop(0)]) if nbytes == 1 and self.flags else source, nbytes)

    # Graphs

    def cuGraphAddKernelNode(self, result, graph, *_):
        self._new(result)
        if graph in self._bodies:
            self._nodes_in_bodies.add(self._handles)

    def cuGraphKernelNodeSetAttribute(self, node, *_):
        """Only the attribute `cooperative` is ever set."""
        if node in self._nodes_in_bodies and (self.version < 12060 or self.gpus[self._context - 1]["mps"]):
            return NOT_SUPPORTED

    def cuGraphAddNode(self, result, graph, dependencies, count, parameters, *_):
        """Only conditional nodes are added so."""
        if count and not 1000 < word(dependencies).value <= self._handles:
            return INVALID_VALUE
        self._kept.append(body := ctypes.c_uint64())
        self._new(ctypes.addressof(body))
        self._bodies.add(body.value)
        word(parameters + 32).value = ctypes.addressof(body)  # conditional.phGraph_out
        self._new(result)
