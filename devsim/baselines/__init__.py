"""The paper's two systems, a quick one, and users' own: features, training and size.

Inside this package a clip's features are float32, shaped (frames, values).
"""
