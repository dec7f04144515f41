"""The physical model behind the built-in and the new devices.

``family`` draws a ``design`` of one of the ``kinds``, and ``synthesis`` turns it into a device.
A change to any range, label or formula here would change released devices, and tests forbid it.
"""
