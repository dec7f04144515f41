"""Scoring a system's predictions on a dataset's test list, as DCASE 2020 Task 1 does.

Classes are indices into a sorted list of labels. Accuracy runs from 0 to 1; log loss is in nats.
"""
