"""Learning a device from parallel clips: the same moments on a source and a target recorder."""
