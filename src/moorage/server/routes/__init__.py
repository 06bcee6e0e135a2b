"""The routes of docs/http.md."""
