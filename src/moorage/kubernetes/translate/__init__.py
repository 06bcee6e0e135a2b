"""Translates Kubernetes' objects into nodes, services and constraints."""
