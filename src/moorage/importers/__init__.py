"""Readers of other programs' formats: DAX, DOT, WfFormat, SimGrid and YARN."""
