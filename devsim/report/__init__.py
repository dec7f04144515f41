"""A dataset on one self-contained HTML page. A bounded sample of its audio is read."""
