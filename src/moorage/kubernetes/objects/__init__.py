"""Models of Kubernetes' objects, with only the fields that bear on scheduling.

`snapshot.Objects` collects them from files or from a watch, for `kubernetes.translate`.
"""
