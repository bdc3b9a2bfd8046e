"""Generates seeded traffic without payment data. Lines that the guard refuses are kept too."""

import base64
import json
import uuid
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from ipaddress import IPv4Address, IPv6Address
from random import Random
from urllib.parse import urlencode

Kinds = Mapping[str, Callable[[Random], str]]

PHONES = (
    "+1 (###) ###-####",
    "+1##########",
    "###-###-####",
    "###.###.####",
    "+44 20 #### ####",
    "020 #### ####",
    "+49 30 ########",
    "+4915#########",
    "0049 15# ########",
    "+33 6 ## ## ## ##",
    "+55 11 9####-####",
    "+55119########",
    "+62 8##-####-####",
    "+86 13# #### ####",
    "+852 #### ####",
)
DATES = ("%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M", "%d.%m.%Y", "%m/%d/%y", "%Y%m%d%H%M%S")


def fill(rng: Random, *masks: str) -> str:
    return "".join(str(rng.randrange(10)) if c == "#" else c for c in rng.choice(masks))


def unix_time(rng: Random, per_second: int) -> int:
    """A random time between 2001 and 2036."""
    return rng.randrange(1_000_000_000 * per_second, 2_100_000_000 * per_second)


def price(rng: Random) -> str:
    form = rng.choice(("${:,.2f}", "{:.2f}", "{:.0f} EUR"))
    return form.format(10 ** rng.uniform(0, 7))


def coordinates(rng: Random) -> str:
    places = rng.choice((4, 6, 15))
    pair = (round(rng.uniform(-limit, limit), places) for limit in (90, 180))
    return rng.choice((",", ", ", " ")).join(map(str, pair))


def ip_address(rng: Random) -> str:
    v4, v6 = IPv4Address(rng.getrandbits(32)), IPv6Address(rng.getrandbits(128))
    return rng.choice((f"{v4}", f"{v4}:{rng.randrange(65536)}", f"{v6}"))


def small_numbers(rng: Random) -> str:
    top = rng.choice((10, 100, 256, 1000))
    numbers = (str(rng.randrange(top)) for _ in range(rng.randint(3, 20)))
    return rng.choice((" ", ", ", ",", "-")).join(numbers)


ORDINARY: Kinds = {
    "millisecond timestamp": lambda rng: str(unix_time(rng, 10**3)),
    "microsecond timestamp": lambda rng: str(unix_time(rng, 10**6)),
    "nanosecond timestamp": lambda rng: str(unix_time(rng, 10**9)),
    "date": lambda rng: datetime.fromtimestamp(unix_time(rng, 10**6) / 1e6, UTC).strftime(
        rng.choice(DATES)
    ),
    "UUID": lambda rng: str(uuid.UUID(int=rng.getrandbits(128), version=4)),
    "hash": lambda rng: rng.randbytes(rng.choice((4, 8, 16, 20, 32))).hex(),
    "base64": lambda rng: base64.b64encode(rng.randbytes(rng.randint(12, 120))).decode(),
    "price": price,
    "decimal": lambda rng: str(rng.uniform(-1, 1) * 10 ** rng.randint(-6, 9)),
    "coordinates": coordinates,
    "phone number": lambda rng: fill(rng, *PHONES),
    "ISBN": lambda rng: fill(rng, "978##########", "978-#-####-####-#", "#-###-#####-#"),
    "IP address": ip_address,
    "small numbers": small_numbers,
}

# Some of these values are valid card numbers by chance, so their refusals are counted separately.
LOOKALIKES: Kinds = {
    "random 16-digit id": lambda rng: str(rng.randrange(10**15, 10**16)),
    "random 63-bit id": lambda rng: str(rng.getrandbits(63)),
    "13-digit barcode": lambda rng: fill(rng, "#" * 13),
    "German mobile number without +": lambda rng: fill(rng, "4915#########"),
    "German IBAN in fours": lambda rng: fill(rng, "DE## #### #### #### #### ##"),
    "eight four-digit numbers, spaced": lambda rng: fill(rng, " ".join(["####"] * 8)),
}

FRAMES: tuple[Callable[[dict[str, str]], str], ...] = (
    lambda fields: "Please look up " + " and then ".join(fields.values()) + ".",
    lambda fields: "INFO " + " ".join(f"{key}={value}" for key, value in fields.items()),
    lambda fields: " ".join(fields.values()),
    lambda fields: ",".join(fields.values()),
    lambda fields: json.dumps(fields),
    lambda fields: json.dumps({"text": "\n".join(fields.values())}),
    lambda fields: "https://example.com/search?" + urlencode(fields),
    lambda fields: "https://example.com/" + "/".join(fields.values()),
)


def lines(count: int, *, kinds: Kinds = ORDINARY, most: int = 4, seed: int = 0) -> Iterator[str]:
    """Each line has from one to `most` values, as prose, a log, a table row, JSON or a URL."""
    rng, makers = Random(seed), list(kinds.values())
    for _ in range(count):
        values = [make(rng) for make in rng.choices(makers, k=rng.randint(1, most))]
        yield rng.choice(FRAMES)({f"field{n}": value for n, value in enumerate(values)})
