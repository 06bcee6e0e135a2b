"""What the searches share: budgets, random numbers, compiled containers, and HiGHS."""
