"""Devices, blocks of data, compiled programs and batched objectives."""
