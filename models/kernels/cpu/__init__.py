"""Fused numba kernels. Each works on tiles: (features, LANES) arrays that hold one node in each SIMD lane."""
