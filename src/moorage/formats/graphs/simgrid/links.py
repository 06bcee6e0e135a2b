"""A platform's links by name, and the channels that they are made of."""

from collections import Counter

from moorage.formats.complaints import quoted
from moorage.formats.graphs.markup import Element
from moorage.formats.graphs.simgrid import values
from moorage.model.routing import Channel, Path

_SPLIT = ("SPLITDUPLEX", "FULLDUPLEX")


class Links:
    def __init__(self) -> None:
        self.channels: list[Channel] = []
        self.uses: Counter[int] = Counter()
        """How many routes and hosts name each channel."""
        self._named: dict[str, tuple[int, int]] = {}

    def add(self, channel: Channel, *, split: bool = False) -> tuple[int, int]:
        """Its channel upwards and downwards, which are the same unless it is split."""
        first = len(self.channels)
        self.channels += [channel] * (1 + split)
        return first, first + split

    def declare(self, element: Element) -> Path:
        name = element.need("id")
        if name in self._named:
            raise element.error("is given twice", "Rename one.")
        channel, split = described(element, "bandwidth", "latency", "sharing_policy")
        up, down = self._named[name] = self.add(channel, split=split)
        if split:
            self._named |= {f"{name}_UP": (up, up), f"{name}_DOWN": (down, down)}
        return (up,)

    def use(self, element: Element, key: str) -> tuple[int, int]:
        """The channel that the element names, and the one for the way back."""
        name, direction = element.need(key), element.get("direction")
        if name not in self._named:
            raise element.error(f"names {quoted(name)}, which is no link", "Declare it above.")
        up, down = self._named[name]
        if up != down and direction not in ("UP", "DOWN"):
            remedy = f'Add direction="UP" or "DOWN", or name {quoted(name + "_UP")}.'
            raise element.error("names a split link without a direction", remedy)
        return (down, up) if direction == "DOWN" else (up, down)


def described(
    element: Element, bandwidth: str, latency: str, sharing: str, usual: str = "SHARED"
) -> tuple[Channel, bool]:
    """The link that these attributes give, and whether its directions are split."""
    policy = element.get(sharing, usual)
    if policy not in ("SHARED", "FATPIPE", *_SPLIT):
        remedy = "Write SHARED, SPLITDUPLEX or FATPIPE."
        raise element.error(f"has {sharing} {quoted(policy)}, which is not modelled", remedy)
    rate = values.quantity(element, bandwidth, values.BANDWIDTH)
    return Channel(rate, values.latency(element, latency), policy != "FATPIPE"), policy in _SPLIT
