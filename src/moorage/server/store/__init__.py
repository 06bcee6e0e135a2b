"""The server's SQLite store."""
