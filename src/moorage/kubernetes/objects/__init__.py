"""Kubernetes' objects, and what kube-scheduler would make of them, in our model.

`Objects` takes them one at a time, from files or from a watch, and `translate` gives the services.
"""
