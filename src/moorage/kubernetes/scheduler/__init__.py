"""A second scheduler for Kubernetes. `serving` starts it, and `term` is its loop."""
