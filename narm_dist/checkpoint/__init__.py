"""Tensors on disk, written and read by any number of workers."""
