"""A second scheduler for Kubernetes. `serve` starts it, and `loop` is its main loop."""
