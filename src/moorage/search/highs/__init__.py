"""HiGHS, the solver of linear and integer programs, in a process that can be ended."""
