"""How much input may ask for. Compiled code trusts these bounds, and all are far above real use."""

FILE_BYTES = 2**31
"""Of one file, after unpacking."""
NESTING = 32
ALIASED_VALUES = 2_000_000
"""That the aliases of one YAML file stand for."""

UNITS = 10_000_000
"""Cores, or units of another resource, on one node or in one request."""
BYTES = 2**50
"""Of memory on one node or in one request, and of one transfer."""
GANG_BYTES = 2**60
"""Of memory over all members of one job."""
SECONDS = 10**11
"""A duration or a point in time: three thousand years."""
WHOLE = 10**9
"""A priority, an array index, or a constraint's bound."""
WEIGHT = 10**6
"""A weight or a node's speed; the least above zero is one over this."""
PROCESSES = 2**22
"""Of one container: as many as Linux can number."""
RETRIES = 10_000
NAME_LENGTH = 253
RESOURCES = 100
"""Kinds, besides cores and memory."""

SLURM_WEIGHT = 2**32 - 1
"""A weight of Slurm's priority, or a number of shares."""

NODES = 1_000_000
SET_MEMBERS = 10_000_000
"""Over all sets of all groups."""
COUNT = 1_000_000
"""Replicas of one container, or members of one job."""
CONTAINERS = 5_000_000
PODS = 1_000_000
"""That the manifests of Kubernetes would make."""
JOBS = 5_000_000
"""Counting each task, and each index of an array."""

EDGES = 10_000_000
"""Of a DOT graph, in which one statement can make many."""
SITES = 1_000
"""Clusters, and hosts outside of clusters, in a SimGrid platform: each pair has a route."""
INCLUDES = 1_000
"""Files that one slurm.conf includes."""
TERMS = 512
"""In one of YARN's constraints, once it is multiplied out."""
