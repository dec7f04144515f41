"""A dataset's folder: writing a plan into it, reading it back, and checking it."""
