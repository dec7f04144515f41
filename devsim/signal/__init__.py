"""The signal chain, on arrays. Nothing here knows of files.

Samples are float32 with full scale at 1. Rates are in hertz, and levels in dB re full scale.
"""
