"""Exact ranking metrics over the whole catalogue."""
