"""The release number, which recipes record."""

__version__ = "0.1.0"
