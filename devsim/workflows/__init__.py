"""Whole jobs, each behind one command, which join the stages of the flow."""
