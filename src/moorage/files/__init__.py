"""Reading and writing files: text, tables, quantities, and diagnostics with file and line."""
