"""Other programs' formats: DAX, DOT, WfFormat, SimGrid and YARN."""
