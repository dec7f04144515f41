"""Devices: what one is, its folder on disk, and the ways to get one."""
