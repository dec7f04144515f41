"""The release number, which recipes record."""

__version__ = "0.2.0.dev0"
