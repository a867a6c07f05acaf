"""Triton kernels. They store what autocast asks for and sum in float32, with no atomics and no wait for the device."""
