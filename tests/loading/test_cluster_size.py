import pytest


def swf(*runs):
    """Each is a start, a runtime and processors."""
    rest = "-1 1 7 -1 -1 -1 -1 -1 -1"
    return "".join(f"1 0 {at} {length} {n} -1 -1 {n} {length} {rest}\n" for at, length, n in runs)


@pytest.mark.parametrize(
    ("runs", "cores"),
    [
        ([(0, 100, 4), (50, 100, 2), (100, 100, 3)], 6),
        ([(0, 100, 4), (100, 100, 4)], 4),
        ([(0, 50_030, 4), (50_000, 50_000, 4)], 4),
        ([(0, 100_000, 2), (100_000, 1, 64)], 64),
    ],
    ids=["peak", "one after another", "a brief overlap", "the widest job"],
)
def test_the_size_is_the_most_in_use(read, runs, cores):
    workload = read(swf(*runs))
    assert workload.log.cluster_cpu == cores * 1000
    assert f"estimated as {cores} cores" in workload.assumptions[0]


def test_it_is_estimated_over_all_files(read):
    assert read(swf((0, 100, 4)), swf((0, 100, 2))).log.cluster_cpu == 6000


def test_nothing_is_said_when_the_size_is_given(read):
    assert read(swf((0, 100, 4)), nodes="8").assumptions == ()
    assert read("; MaxProcs: 8\n" + swf((0, 100, 4))).assumptions == ()


def test_without_starts_it_stays_unknown(read):
    assert read(swf((-1, 100, 4))).log.cluster_cpu == 0
