"""Model objects in a line, with cores, gibibytes and GPUs as plain numbers."""

from moorage.model.cluster import Cluster, Node, Partition
from moorage.model.constraint import Cardinality, Constraint
from moorage.model.resources import MILLI, UNLIMITED, Resources
from moorage.model.work import Container, Job, Service, Task, TaskSpec, Workflow

_SHARED = ("user", "account", "qos", "priority", "submit", "after")


def tags(names):
    return frozenset([names] if isinstance(names, str) else names)


def resources(cpu=1, memory=0, gpu=0):
    others = (("gpu", round(gpu * MILLI)),) if gpu else ()
    return Resources(round(cpu * MILLI), UNLIMITED if memory is None else memory * 2**30, others)


def node(name, cpu=4, memory=None, gpu=0, tagged=(), speed=1.0):
    return Node(name, resources(cpu, memory, gpu), tags(tagged), speed)


def cluster(nodes=2, *, groups=None, partitions=None, **each):
    """`nodes` is a list of nodes, or how many equal ones there are: n1, n2 and so on."""
    if isinstance(nodes, int):
        nodes = [node(f"n{number}", **each) for number in range(1, nodes + 1)]
    sets = {
        g: {s: tuple(names) for s, names in group.items()} for g, group in (groups or {}).items()
    }
    parts = {name: Partition(tuple(names)) for name, names in (partitions or {}).items()}
    return Cluster(tuple(nodes), sets, parts)


def term(target, scope="node", **bounds):
    return Cardinality(tags(target), scope, **bounds)


def rule(target, *, subject=(), weight=None, **rest):
    return Constraint(((term(target, **rest),),), tags(subject), weight)


def any_of(*options, subject=(), weight=None):
    return Constraint(tuple(map(tuple, options)), tags(subject), weight)


def container(name="main", count=1, cpu=1, memory=0, gpu=0, tagged=(), process=None, running_on=()):
    request = resources(cpu, memory, gpu)
    return Container(
        name=name,
        count=count,
        request=request,
        tags=tags(tagged),
        process=process,
        running_on=tuple(running_on),
    )


def _split(options):
    """The keys that all work has, and the others."""
    shared = {k: options.pop(k) for k in _SHARED if k in options}
    if "after" in shared:
        shared["after"] = tuple(sorted(tags(shared["after"])))
    return shared, options


def service(name, *rules, containers=None, retries=5, **options):
    """Without `containers` it has one, called main, which takes the other options."""
    shared, own = _split(options)
    entries = tuple(containers or [container(**own)])
    return Service(name=name, containers=entries, constraints=rules, retries=retries, **shared)


def step(cpu=1, memory=0, gpu=0, tagged=(), rules=(), **options):
    request = resources(cpu, memory, gpu)
    return TaskSpec(request=request, tags=tags(tagged), constraints=tuple(rules), **options)


def job(name, array=None, **options):
    shared, own = _split(options)
    return Job(name=name, step=step(**own), array=array and tuple(array), **shared)


def task(name, after=(), **options):
    return Task(name=name, step=step(**options), parents=dict.fromkeys(sorted(tags(after)), 0))


def workflow(name, *tasks, **options):
    return Workflow(name=name, tasks=tasks, **_split(options)[0])
