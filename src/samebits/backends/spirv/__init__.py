"""The emitter of SPIR-V, the binary language of Vulkan's drivers."""
