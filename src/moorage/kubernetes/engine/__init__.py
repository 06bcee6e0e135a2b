"""Runs a workload as pods on a Kubernetes cluster: `run --on kubernetes`."""
