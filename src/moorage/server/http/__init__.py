"""The server's HTTP API, on a Unix socket."""
