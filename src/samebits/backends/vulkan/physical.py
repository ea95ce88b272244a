"""What a driver says of its GPUs, and what samebits enables on one."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from samebits import system
from samebits.backends.gpu.launches import Triple
from samebits.backends.vulkan import driver
from samebits.ir.nodes import MAX_GROUP_SIZE, SUBGROUP_SIZE
from samebits.passes.core.features import GpuFeatures

# By `VkPhysicalDeviceType`, best first: its name, and a guess at the compute units where no extension tells.
_KINDS = {
    2: ("discrete", 32),
    1: ("integrated", 8),
    3: ("virtual", 8),
    0: ("of an unknown kind", 8),
    4: ("software that runs on the CPU", 2),
}
_INTEGRATED, _SOFTWARE = 1, 4
_NVIDIA = 0x10DE

# Features, by the structure that has them. A structure with an extension exists only along with that.
_CORE, _V11, _V12 = "Features2", "Vulkan11Features", "Vulkan12Features"
_SIZE_CONTROL = "SubgroupSizeControlFeatures"
_UNIFORM_FLOW = "ShaderSubgroupUniformControlFlowFeaturesKHR"
_WIDE_ATOMICS = "shaderBufferInt64Atomics", "shaderSharedInt64Atomics"
_MEMORY_MODEL = "vulkanMemoryModel", "vulkanMemoryModelDeviceScope"
_EXTENSIONS = {
    _SIZE_CONTROL: "VK_EXT_subgroup_size_control",
    _UNIFORM_FLOW: "VK_KHR_shader_subgroup_uniform_control_flow",
}
_NEEDED = {
    _CORE: ("shaderInt64", "shaderInt16"),
    _V11: ("storageBuffer16BitAccess",),
    _V12: ("bufferDeviceAddress", "timelineSemaphore", "shaderInt8", "storageBuffer8BitAccess"),
}
_WANTED = {
    _CORE: ("shaderFloat64",),
    _V12: (*_WIDE_ATOMICS, *_MEMORY_MODEL),
    _SIZE_CONTROL: ("subgroupSizeControl", "computeFullSubgroups"),
    _UNIFORM_FLOW: ("shaderSubgroupUniformControlFlow",),
}
_PORTABILITY_SUBSET = "VK_KHR_portability_subset"  # which must be enabled where it exists
_NVIDIA_UNITS, _AMD_UNITS = "VK_NV_shader_sm_builtins", "VK_AMD_shader_core_properties"

# SPIR-V's execution modes, each with the property that promises it.
_FLOAT_CONTROLS = {
    "DenormPreserve": "shaderDenormPreserveFloat",
    "SignedZeroInfNanPreserve": "shaderSignedZeroInfNanPreserveFloat",
    "RoundingModeRTE": "shaderRoundingModeRTEFloat",
}
_BALLOT_AND_SHUFFLE = 0x18
_LAVAPIPE_NESTING = 70  # past 80, its own levels included, it silently ignores conditions
_MOST_PUSH_BYTES = 256


class Subgroups(NamedTuple):
    size: int  # that a pipeline with full subgroups is sure of, or 0
    is_chosen: bool  # whether the pipeline must ask for that size
    most_threads: int  # in a block


class PhysicalDevice:
    def __init__(self, handle: Any) -> None:
        vk = driver.api()
        self.handle = handle
        self._core = driver.new("PhysicalDeviceProperties")
        vk.lib.vkGetPhysicalDeviceProperties(handle, self._core)
        self.model = driver.text(self._core.deviceName)
        self.rank = list(_KINDS).index(self._core.deviceType)
        self.is_software: bool = self._core.deviceType == _SOFTWARE
        self.is_nvidia: bool = self._core.vendorID == _NVIDIA
        self.is_recent = self._core.apiVersion >= driver.OLDEST_VERSION
        self.largest_grid: Triple = tuple(self._core.limits.maxComputeWorkGroupCount)
        self.memory = driver.new("PhysicalDeviceMemoryProperties")
        vk.lib.vkGetPhysicalDeviceMemoryProperties(handle, self.memory)
        heaps = self.memory.memoryHeaps[0 : self.memory.memoryHeapCount]
        # Such a GPU may call only a small part of the host's memory its own, and reaches the rest as quickly.
        self.is_integrated: bool = self._core.deviceType == _INTEGRATED
        local = vk.lib.VK_MEMORY_HEAP_DEVICE_LOCAL_BIT
        self.memory_bytes = max(heap.size for heap in heaps if self.is_integrated or heap.flags & local)
        self._extensions = driver.extensions(vk.lib.vkEnumerateDeviceExtensionProperties, handle, vk.ffi.NULL)
        self._offered = self._offered_features() if self.is_recent else frozenset()

    def _feature_structures(self) -> dict[str, Any]:
        optional = (name for name, extension in _EXTENSIONS.items() if extension in self._extensions)
        structures = {name: driver.new(f"PhysicalDevice{name}") for name in (*_NEEDED, *optional)}
        driver.chained(*structures.values())
        return structures

    def _offered_features(self) -> frozenset[str]:
        structures = self._feature_structures()
        driver.api().lib.vkGetPhysicalDeviceFeatures2(self.handle, structures[_CORE])
        offered = frozenset(name for holder, name in _features_in(structures) if getattr(holder, name))
        # With the model enabled but not its device scope, no shader could have an atomic on global memory.
        return offered if offered.issuperset(_MEMORY_MODEL) else offered.difference(_MEMORY_MODEL)

    def _properties(self, name: str) -> Any:
        core, wanted = driver.new("PhysicalDeviceProperties2"), driver.new(f"PhysicalDevice{name}")
        driver.api().lib.vkGetPhysicalDeviceProperties2(self.handle, driver.chained(core, wanted))
        return wanted

    def lacks(self) -> list[str]:
        """What samebits cannot do without. Nothing below may be asked of a GPU that lacks something."""
        if not self.is_recent:
            return ["Vulkan 1.2"]
        return [name for names in _NEEDED.values() for name in names if name not in self._offered]

    def describe(self) -> str:
        about = self._properties("Vulkan12Properties")
        maker = f"{driver.text(about.driverName)} {driver.text(about.driverInfo)}".strip()
        kind = _KINDS[self._core.deviceType][0]
        memory = "" if self.is_software else f", {self.memory_bytes / 2**30:.0f} GiB"
        return f"{self.model}, {kind}{memory}, driver {maker}"

    def identity(self) -> str:
        """It changes with the GPU and with the driver's build."""
        core = self._core
        hardware = system.HOST_NAME if self.is_software else core.deviceID
        return f"{self.describe()} {hardware} {core.driverVersion} {bytes(core.pipelineCacheUUID).hex()}"

    def largest_allocation(self) -> int:
        largest = self._properties("Vulkan11Properties").maxMemoryAllocationSize
        if "VK_KHR_maintenance4" in self._extensions:
            largest = min(largest, self._properties("Maintenance4Properties").maxBufferSize)
        return int(largest)

    def compute_units(self) -> int:
        if _NVIDIA_UNITS in self._extensions:
            return int(self._properties("ShaderSMBuiltinsPropertiesNV").shaderSMCount)
        if _AMD_UNITS in self._extensions:
            cores = self._properties("ShaderCorePropertiesAMD")
            arrays = cores.shaderEngineCount * cores.shaderArraysPerEngineCount
            return int(arrays * cores.computeUnitsPerShaderArray)
        return _KINDS[self._core.deviceType][1]

    def subgroups(self) -> Subgroups:
        most_threads = self._core.limits.maxComputeWorkGroupInvocations
        most_threads = min(most_threads, self._core.limits.maxComputeWorkGroupSize[0])
        operations = self._properties("Vulkan11Properties").subgroupSupportedOperations
        if _BALLOT_AND_SHUFFLE & ~operations or not self._offered.issuperset(_WANTED[_SIZE_CONTROL]):
            return Subgroups(0, False, most_threads)
        sizes = self._properties("SubgroupSizeControlProperties")
        if sizes.minSubgroupSize == sizes.maxSubgroupSize:
            return Subgroups(sizes.minSubgroupSize, False, most_threads)
        if not sizes.requiredSubgroupSizeStages & driver.api().lib.VK_SHADER_STAGE_COMPUTE_BIT:
            return Subgroups(0, False, most_threads)
        size = min(max(SUBGROUP_SIZE, sizes.minSubgroupSize), sizes.maxSubgroupSize)
        return Subgroups(size, True, min(most_threads, size * sizes.maxComputeWorkgroupSubgroups))

    def features(self) -> GpuFeatures:
        """As the driver promises them."""
        limits, floats = self._core.limits, self._properties("Vulkan12Properties")
        has_f64, subgroups = "shaderFloat64" in self._offered, self.subgroups()
        return GpuFeatures(
            has_f64=has_f64,
            has_64_bit_atomics=self._offered.issuperset(_WIDE_ATOMICS),
            has_memory_model=self._offered.issuperset(_MEMORY_MODEL),
            subgroup_size=subgroups.size,
            reconverges=self._offered.issuperset(_WANTED[_UNIFORM_FLOW]),
            most_threads=min(subgroups.most_threads, MAX_GROUP_SIZE),
            shared_bytes=min(limits.maxComputeSharedMemorySize, GpuFeatures().shared_bytes),
            speculates_loads=self._core.deviceType == driver.api().lib.VK_PHYSICAL_DEVICE_TYPE_CPU,
            deepest_nesting=_LAVAPIPE_NESTING if self.is_software else GpuFeatures().deepest_nesting,
            push_bytes=min(limits.maxPushConstantsSize, _MOST_PUSH_BYTES),
            float_controls=tuple(
                (mode, bits)
                for mode, promise in _FLOAT_CONTROLS.items()
                for bits in ((32, 64) if has_f64 else (32,))
                if getattr(floats, f"{promise}{bits}")
            ),
        )

    def open(self) -> tuple[Any, int]:
        """A new logical device, and the family of its one queue."""
        vk = driver.api()
        families = driver.listed(
            "QueueFamilyProperties", vk.lib.vkGetPhysicalDeviceQueueFamilyProperties, self.handle
        )
        # One that cannot draw is best, since the desktop's drawing does not queue behind it.
        family = min(
            (number for number, each in enumerate(families) if each.queueFlags & vk.lib.VK_QUEUE_COMPUTE_BIT),
            key=lambda number: families[number].queueFlags & vk.lib.VK_QUEUE_GRAPHICS_BIT,
        )
        priorities = vk.ffi.new("float[]", [0.5])
        queue = driver.new(
            "DeviceQueueCreateInfo", queueFamilyIndex=family, queueCount=1, pQueuePriorities=priorities
        )
        structures = self._feature_structures()
        for holder, name in _features_in(structures):
            setattr(holder, name, name in self._offered)
        names = driver.Names(sorted(self._extensions & {*_EXTENSIONS.values(), _PORTABILITY_SUBSET}))
        info = driver.new(
            "DeviceCreateInfo",
            pNext=structures[_CORE],
            queueCreateInfoCount=1,
            pQueueCreateInfos=queue,
            **names.fields,
        )
        handle = vk.ffi.new("VkDevice *")
        driver.check(vk.lib.vkCreateDevice(self.handle, info, vk.ffi.NULL, handle))
        return handle[0], family


def _features_in(structures: dict[str, Any]) -> list[tuple[Any, str]]:
    """Those that samebits uses, each with the structure whose field it is."""
    return [
        (structure.features if kind == _CORE else structure, name)
        for kind, structure in structures.items()
        for name in (*_NEEDED.get(kind, ()), *_WANTED.get(kind, ()))
    ]


@functools.cache
def physical_devices() -> list[PhysicalDevice]:
    """The best first, so that "vulkan" names a software driver only where there is nothing else."""
    handles = driver.listed("PhysicalDevice", driver.api().lib.vkEnumeratePhysicalDevices, driver.instance())
    return sorted(map(PhysicalDevice, handles), key=lambda each: (bool(each.lacks()), each.rank))
