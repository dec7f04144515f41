"""The built-in sample corpus: synthetic scenes, so that every command works with no download."""

RATE = 44_100
