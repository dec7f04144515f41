"""Rendering: a pure function from a plan's rows to audio files, and its spread over workers."""
