"""The server's answers, for a terminal. Each view takes the JSON of docs/http.md."""
