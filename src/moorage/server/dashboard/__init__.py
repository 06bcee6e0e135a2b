"""A live page of the server, on loopback."""
