"""Devices from real hardware: imported responses, sweep measurements and parallel clips."""
