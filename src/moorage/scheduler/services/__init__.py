"""The life of a service: its launch, its replicas, and the changes to it while it runs."""
