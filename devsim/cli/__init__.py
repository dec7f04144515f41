"""The ``devsim`` command. Each module parses options, calls the library and prints the result.

The library is imported inside the commands, so that ``--help`` is instant.
"""
