"""Parity files, as FORMAT-2.md defines them. Slow, and plain."""

import struct
from functools import cache, reduce
from operator import xor

from blake3 import blake3
from files import Json

POLYNOMIAL = 0x1002D
BASIS = struct.unpack(">16H", bytes.fromhex("0001ACCA3C0E163EC582ED2E914C40126C9810D86A72B900FDB8FB34FF38991E"))


def element(symbol: int) -> int:
    return reduce(xor, (base for bit, base in enumerate(BASIS) if symbol >> bit & 1), 0)


@cache
def symbols() -> dict[int, int]:
    """The symbol of each element."""
    return {element(symbol): symbol for symbol in range(2**16)}


def times(a: int, b: int) -> int:
    product = 0
    while b:
        product ^= a * (b & 1)
        a, b = a << 1 ^ POLYNOMIAL * (a >> 15), b >> 1
    return product


def inverse(a: int) -> int:
    """The multiplicative group has 2^16 - 1 elements, so this is a to the power of 2 + 4 + ... + 2^15."""
    result = 1
    for _ in range(15):
        a = times(a, a)
        result = times(result, a)
    return result


def factor(shard: int, file: int, files: int) -> int:
    """What the shard at this position is multiplied by, for the parity file with this number."""
    c = 1 << (files - 1).bit_length()
    others = [element(other) for other in range(c) if other != file]
    return reduce(times, (times(element(c + shard) ^ other, inverse(element(file) ^ other)) for other in others), 1)


def encode(shards: list[bytes], files: int) -> list[bytes]:
    size = -(-max(map(len, shards)) // 64) * 64
    padded = [shard.ljust(size, b"\0") for shard in shards]
    parity = []
    for file in range(files):
        factors, data = [factor(shard, file, files) for shard in range(len(shards))], bytearray(size)
        for low in (at for at in range(size) if at % 64 < 32):
            elements = (element(shard[low] | shard[low + 32] << 8) for shard in padded)
            data[low + 32], data[low] = divmod(symbols()[reduce(xor, map(times, elements, factors))], 256)
        parity.append(bytes(data))
    return parity


def paths(group: Json) -> list[str]:
    files = len(group["hashes"])
    hashes = b"".join(bytes.fromhex(shard["hash"]) for shard in group["shards"])
    key = blake3(hashes + files.to_bytes(8, "little")).hexdigest()[:32]
    return [f"parity/{key}-{number}.parity" for number in range(files)]
