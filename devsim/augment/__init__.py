"""Devices applied inside a training loop: to one clip on a CPU, or to a batch on a GPU."""
