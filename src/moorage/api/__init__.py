"""The public functions, one module each. They combine the packages below into whole operations."""
