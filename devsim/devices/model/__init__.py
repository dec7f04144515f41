"""The physical model behind the built-in and the new devices.

``family`` draws a ``design``, and ``synthesis`` turns it into a device. What a key draws is
released data: any change to a range, a label or a formula here changes every user's devices.
"""
