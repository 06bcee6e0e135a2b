"""Kubernetes: `credentials`, `api` and `watch` reach a cluster, and `scheduler` binds its pods."""
