"""A short, seeded run of what `make fuzz` does."""

import random

import pytest
from google.protobuf.message import DecodeError

from interop.formats import FormatError, schema
from interop.formats.native import Message
from tests.formats import decoders
from tests.formats.support import ENCODINGS, varint

EXTREMES = [varint(value) for value in (0, 127, 128, 2**31 - 1, 2**31, 2**32, 2**62, -1)]


def mutated(data, others, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(2, len(data) + 1)
        data[at : at + rng.choice([0, 1, 1, 1, 3, len(data)])] = rng.choice(
            [b"", rng.randbytes(1), rng.randbytes(1), rng.choice(EXTREMES), rng.choice(others)[2:]]
        )
    return bytes(data)


def test_mutated_bytes_round_trip_or_get_a_format_error():
    rng, seeds = random.Random(0), list(decoders.seeds())
    decoded = [decoders.check(mutated(seed, seeds, rng)) for seed in seeds for _ in range(80)]
    assert 0.1 < sum(decoded) / len(decoded) < 0.9


def test_the_seeds_reach_every_decoder():
    reached = {decoders.CHECKS[seed[0]] for seed in decoders.seeds() if decoders.check(seed)}
    assert reached == set(decoders.CHECKS)


def test_our_check_of_a_message_agrees_with_the_protobuf_runtime():
    rng = random.Random(0)
    for _, encoded, _ in ENCODINGS * 20:
        data = bytearray(encoded[:300])
        data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            schema.new("WholeTensor").ParseFromString(bytes(data))
        except DecodeError:
            with pytest.raises(FormatError):
                Message("WholeTensor", data, "it")
        else:
            Message("WholeTensor", data, "it")
