import pytest

from moorage.model.cluster import Channel

CLUSTER = (
    '<cluster id="{0}" prefix="{0}" suffix="" radical="1-2,5" speed="1f" bw="{1}" lat="1ms" {2}/>'
)


def platform(*elements, routing="Full"):
    return "\n".join(
        [
            '<!DOCTYPE platform SYSTEM "simgrid.dtd">',
            f'<platform version="4.1"><zone id="world" routing="{routing}">',
            *elements,
            "</zone></platform>",
        ]
    )


def hosts(names):
    return "".join(f'<host id="{name}" speed="1f"/>' for name in names)


def links(*bandwidths, more=""):
    """Each is named by its bandwidth."""
    return "".join(f'<link id="{each}" bandwidth="{each}Bps" {more}/>' for each in bandwidths)


def route(source, target, *names, tag="route", more=""):
    crossed = "".join(f'<link_ctn id="{name}"/>' for name in names)
    return f'<{tag} src="{source}" dst="{target}" {more}>{crossed}</{tag}>'


def crossed(part, source, target):
    routing = part.network.routing
    return [routing.channels[each].bandwidth for each in routing.route(source, target)]


def test_speed_is_flops_over_the_fastest_hosts(read):
    text = platform(
        '<host id="a" speed="2Gf" core="4"/><host id="b" speed="9Gf,500megaflops" pstate="1"/>',
        '<link id="l" bandwidth="8Kibps" latency="2.5E1ms" sharing_policy="FATPIPE"/>',
        route("a", "b", "l"),
    )
    part = read(text)
    assert [(n.name, n.speed, n.capacity.cpu) for n in part.nodes] == [
        ("a", 1, 4000),
        ("b", 0.25, 1000),
    ]
    assert part.network.routing.channels == (Channel(1024, 0.025, shared=False),)


def test_a_route_is_taken_as_it_is_given_though_a_shorter_one_could_be_pieced_together(read):
    routes = route("a", "b", 1), route("b", "c", 2), route("a", "c", 3, 4, 5)
    for routing, expected in (("Full", [5, 4, 3]), ("Floyd", [2, 1]), ("Dijkstra", [2, 1])):
        part = read(platform(hosts("abc"), links(1, 2, 3, 4, 5), *routes, routing=routing))
        assert crossed(part, "c", "a") == expected
    assert not read.warnings


def test_a_missing_route_is_pieced_together_with_a_warning(read):
    routes = route("a", "r", 1), route("b", "r", 2)
    part = read(platform(hosts("ab"), '<router id="r"/>', links(1, 2), *routes))
    assert crossed(part, "a", "b") == [1, 2]
    assert 'some routes are missing, as from "a" to "b"' in read.warnings


@pytest.mark.parametrize(("policy", "same"), [("SHARED", True), ("SPLITDUPLEX", False)])
def test_directions_share_a_link_unless_it_is_split(read, policy, same):
    way = '<route src="a" dst="b"><link_ctn id="1" direction="UP"/></route>'
    text = platform(hosts("ab"), links(1, more=f'sharing_policy="{policy}"'), way)
    routing = read(text).network.routing
    assert (routing.route("a", "b") == routing.route("b", "a")) == same


def test_clusters_cross_their_backbones_and_are_joined_by_their_routers(read):
    part = read(
        platform(
            CLUSTER.format("a", "1Bps", 'bb_bw="10Bps" bb_lat="0"'),
            CLUSTER.format("b", "2Bps", 'limiter_link="3Bps" router_id="door"'),
            links(100),
            route("a", "b", 100, tag="zoneRoute", more='gw_src="aa_router" gw_dst="door"'),
        )
    )
    assert [node.name for node in part.nodes] == ["a1", "a2", "a5", "b1", "b2", "b5"]
    assert crossed(part, "a1", "a5") == [1, 10, 1]
    assert crossed(part, "b2", "a1") == [3, 2, 100, 10, 1]
    assert len(part.network.routing.between) == 2


def test_a_host_that_is_a_gateway_does_not_cross_its_own_cluster(read):
    gateways = 'gw_src="a1" gw_dst="z"'
    part = read(
        platform(
            CLUSTER.format("a", "1Bps", 'bb_bw="10Bps"'),
            f'<zone id="far" routing="None">{hosts("z")}</zone>',
            links(100),
            route("a", "far", 100, tag="zoneRoute", more=gateways),
        )
    )
    assert crossed(part, "a1", "z") == [100]
    assert crossed(part, "z", "a2") == [100, 1, 10, 1]


def test_cabinets_and_linked_hosts_share_their_zones_backbone(read):
    text = platform(
        '<cabinet id="c" prefix="c" suffix="" radical="1-2" speed="1f" bw="1Bps" lat="0"/>',
        hosts("h") + links(2, 3) + '<host_link id="h" up="2" down="3"/>',
        '<backbone id="spine" bandwidth="10Bps" latency="0"/>',
        routing="Cluster",
    )
    assert crossed(read(text), "c1", "h") == [1, 10, 3]
    assert crossed(read(text), "h", "c2") == [2, 10, 1]


def test_a_route_passes_through_the_zones_on_its_way(read):
    middle = '<router id="west"/><router id="east"/>' + links(5) + route("west", "east", 5)
    text = platform(
        *(f'<zone id="{name.upper()}" routing="Full">{hosts(name)}</zone>' for name in "ab"),
        f'<zone id="M" routing="Full">{middle}</zone>',
        links(1, 2),
        route("A", "M", 1, tag="zoneRoute", more='gw_src="a" gw_dst="west"'),
        route("B", "M", 2, tag="zoneRoute", more='gw_src="b" gw_dst="east"'),
        routing="Floyd",
    )
    assert crossed(read(text), "b", "a") == [2, 5, 1]


def test_what_is_not_modelled_is_warned_of(read):
    read(platform('<host id="a" speed="1f" speed_file="load.txt"/>'))
    assert read.warnings == "given.txt:3: speed_file is not modelled, so it has no effect."


@pytest.mark.parametrize(
    ("element", "fault"),
    [
        ("", "has no hosts"),
        (hosts("ab"), ':2: <zone id="world"> has no route from "a" to "b"'),
        (hosts("aa"), 'repeats the name "a"'),
        ('<host id="a" speed="-1f"/>', ':3: <host id="a"> has speed "-1f", which is out of range'),
        ('<host id="a" speed="1GHz"/>', "has an unknown unit"),
        ('<host id="a" speed="1f" core="0"/>', 'has core "0"'),
        (links("1" * 50_000 + "!"), "is not a number"),
        (links("1e999"), "is out of range"),
        (links(1, more='sharing_policy="WIFI"'), "is not modelled"),
        (hosts("ab") + route("a", "b", 1), 'names "1", which is not a link'),
        (hosts("a") + route("a", "b"), 'has dst "b", which is not in this zone'),
        (hosts("ab") + links(1) + route("a", "b", 1, more='symmetrical="NO"'), 'from "b" to "a"'),
        (CLUSTER.format("a", "1Bps", 'topology="TORUS"'), 'topology "TORUS", which is not'),
        (CLUSTER.format("a", "1Bps", "").replace("1-2", "1-999999999"), "in its radical"),
        ('<zone id="net" routing="Vivaldi"/>', "is not modelled"),
        ('<include file="more.xml"/>', "<include> is not read"),
    ],
    ids=lambda text: text[:20],
)
def test_an_error_is_reported(read, element, fault):
    assert fault in read.fault(platform(element))
