"""Kubernetes: reading its objects, running work as pods, and a second scheduler."""
