"""A logical device, and the buffers and pipelines that are made on it."""

from __future__ import annotations

import struct
import weakref
from collections import deque
from typing import Any, NamedTuple

from samebits.backends.gpu.launches import Triple
from samebits.backends.vulkan import driver
from samebits.backends.vulkan.physical import PhysicalDevice


class MemoryKind(NamedTuple):
    """Sets of `VkMemoryPropertyFlagBits`."""

    needed: int
    liked: int


_LOCAL, _MAPPED, _CACHED = 0x1, 0x6, 0x8  # mapped memory is also coherent, so that it needs no flush
ON_DEVICE = MemoryKind(_LOCAL, 0)
ANYWHERE = MemoryKind(0, _LOCAL)
FOR_STAGING = MemoryKind(_MAPPED, _CACHED)
FOR_ARGUMENTS = MemoryKind(_MAPPED, _LOCAL)


class Buffer(NamedTuple):
    """One of the driver's allocations, with a buffer that covers it."""

    handle: Any
    memory: Any
    size: int
    address: int  # as kernels see it
    host_address: int  # if it is mapped


class OutOfMemory(Exception):
    """The driver has refused an allocation."""


class Pipeline:
    """A kernel that can be dispatched by its `handle`, for as long as this object lives."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle


class LogicalDevice:
    def __init__(self, physical: PhysicalDevice) -> None:
        vk = self.vk = driver.api()
        self.physical = physical
        self.handle, self.queue_family = physical.open()
        self._subgroups = physical.subgroups()
        pushed = driver.new(
            "PushConstantRange",
            stageFlags=vk.lib.VK_SHADER_STAGE_COMPUTE_BIT,
            size=physical.features().push_bytes,
        )
        self.layout = self.create("PipelineLayout", pushConstantRangeCount=1, pPushConstantRanges=pushed)
        self._secondary_pool = self.create("CommandPool", queueFamilyIndex=self.queue_family)
        self._dead: deque[tuple[Any, ...]] = deque()  # for each object, the call that destroys it

    def create(self, kind: str, **fields: Any) -> Any:
        handle, info = self.vk.ffi.new(f"Vk{kind} *"), driver.new(f"{kind}CreateInfo", **fields)
        driver.check(getattr(self.vk.lib, f"vkCreate{kind}")(self.handle, info, self.vk.ffi.NULL, handle))
        return handle[0]

    def new_buffer(self, size: int, kind: MemoryKind) -> Buffer:
        """Raises `OutOfMemory`."""
        vk, lib, null = self.vk, self.vk.lib, self.vk.ffi.NULL
        usage = (
            vk.lib.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
            | vk.lib.VK_BUFFER_USAGE_TRANSFER_DST_BIT
            | vk.lib.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
            | vk.lib.VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT
            | vk.lib.VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT
        )
        handle = self.create("Buffer", size=size, usage=usage)
        needs = driver.new("MemoryRequirements")
        lib.vkGetBufferMemoryRequirements(self.handle, handle, needs)
        try:
            memory = self._allocate(needs, kind)
        except BaseException:
            lib.vkDestroyBuffer(self.handle, handle, null)
            raise
        driver.check(lib.vkBindBufferMemory(self.handle, handle, memory, 0))
        address = lib.vkGetBufferDeviceAddress(
            self.handle, driver.new("BufferDeviceAddressInfo", buffer=handle)
        )
        mapping = vk.ffi.new("void **")
        if kind.needed & _MAPPED:
            driver.check(lib.vkMapMemory(self.handle, memory, 0, size, 0, mapping))
        return Buffer(handle, memory, size, address, int(vk.ffi.cast("uintptr_t", mapping[0])))

    def _allocate(self, needs: Any, kind: MemoryKind) -> Any:
        """It tries each heap's best type. Of equally good ones, a driver lists the plainest first."""
        vk, types = self.vk, self.physical.memory.memoryTypes
        fitting = [
            number
            for number in range(self.physical.memory.memoryTypeCount)
            if needs.memoryTypeBits >> number & 1 and types[number].propertyFlags & kind.needed == kind.needed
        ]
        best: dict[int, int] = {}
        for number in sorted(fitting, key=lambda number: kind.liked & ~types[number].propertyFlags):
            best.setdefault(types[number].heapIndex, number)
        flags = driver.new("MemoryAllocateFlagsInfo", flags=vk.lib.VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT)
        memory = vk.ffi.new("VkDeviceMemory *")
        for number in best.values():
            info = driver.new(
                "MemoryAllocateInfo", pNext=flags, allocationSize=needs.size, memoryTypeIndex=number
            )
            status = vk.lib.vkAllocateMemory(self.handle, info, vk.ffi.NULL, memory)
            if status not in driver.OUT_OF_MEMORY:
                driver.check(status)
                return memory[0]
        raise OutOfMemory

    def destroy_buffer(self, buffer: Buffer) -> None:
        self.vk.lib.vkDestroyBuffer(self.handle, buffer.handle, self.vk.ffi.NULL)
        self.vk.lib.vkFreeMemory(self.handle, buffer.memory, self.vk.ffi.NULL)

    def new_pipeline(self, spirv: bytes, block: Triple) -> Pipeline:
        """The block's size is the module's first three specialisation constants."""
        vk, ffi = self.vk, self.vk.ffi
        module = self.create("ShaderModule", codeSize=len(spirv), pCode=ffi.from_buffer("uint32_t[]", spirv))
        entries = ffi.new("VkSpecializationMapEntry[]", [(axis, 4 * axis, 4) for axis in range(3)])
        sizes, name = ffi.from_buffer(struct.pack("<3I", *block)), ffi.new("char[]", b"main")
        constants = driver.new(
            "SpecializationInfo", mapEntryCount=3, pMapEntries=entries, dataSize=len(sizes), pData=sizes
        )
        stage = driver.new(
            "PipelineShaderStageCreateInfo",
            stage=vk.lib.VK_SHADER_STAGE_COMPUTE_BIT,
            module=module,
            pName=name,
            pSpecializationInfo=constants,
        )
        size, is_chosen, _ = self._subgroups
        required = driver.new("PipelineShaderStageRequiredSubgroupSizeCreateInfo", requiredSubgroupSize=size)
        if size and block[0] % size == 0:  # as it is in every kernel that needs subgroups
            stage.pNext = required if is_chosen else ffi.NULL
            stage.flags = vk.lib.VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT
        info = driver.new("ComputePipelineCreateInfo", stage=stage[0], layout=self.layout)
        handle = ffi.new("VkPipeline *")
        try:
            driver.check(vk.lib.vkCreateComputePipelines(self.handle, ffi.NULL, 1, info, ffi.NULL, handle))
        finally:
            vk.lib.vkDestroyShaderModule(self.handle, module, ffi.NULL)
        pipeline = Pipeline(handle[0])
        self._destroy_after(pipeline, vk.lib.vkDestroyPipeline, handle[0], ffi.NULL)
        return pipeline

    def new_secondary_buffer(self, owner: object) -> Any:
        """A command buffer that lasts while `owner` lives. Needs the queue's lock."""
        lib, pool, handle = self.vk.lib, self._secondary_pool, self.vk.ffi.new("VkCommandBuffer *")
        level = lib.VK_COMMAND_BUFFER_LEVEL_SECONDARY
        info = driver.new("CommandBufferAllocateInfo", commandPool=pool, level=level, commandBufferCount=1)
        driver.check(lib.vkAllocateCommandBuffers(self.handle, info, handle))
        self._destroy_after(owner, lib.vkFreeCommandBuffers, pool, 1, handle)
        return handle[0]

    def _destroy_after(self, owner: object, *call: Any) -> None:
        weakref.finalize(owner, self._dead.append, call).atexit = False

    @property
    def dead_objects(self) -> int:
        return len(self._dead)

    def destroy_dead_objects(self) -> None:
        """Needs the queue's lock. No work may be queued."""
        while self._dead:
            destroy, *args = self._dead.pop()
            destroy(self.handle, *args)
