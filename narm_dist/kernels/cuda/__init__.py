"""Triton kernels. None of them makes the host wait for the device, except the top-k search."""
