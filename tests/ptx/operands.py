"""Edge and random operands, the same on every machine and with every NumPy."""

import hashlib

import numpy as np

LANES = 512
# Bits of exponent and of fraction.
FLOATS = {"f64": (11, 52), "f32": (8, 23), "f16": (5, 10), "bf16": (8, 7), "e4m3": (4, 3), "e5m2": (5, 2)}
# The metadata of a sparse product: each four bits name two places of four.
PICKS = {
    "picks": (4, 8, 9, 12, 13, 14),
    "picks_any": (1, 2, 3, 4, 6, 7, 8, 9, 11, 12, 13, 14),
    "picks_tf32": (4, 14),
}


def parts_of(kind):
    """The type of an element, and how many a register holds."""
    element, _, count = kind.lstrip("~").partition("x")
    return element, int(count or 1)


def bits_of(kind):
    element, count = parts_of(kind)
    special = {"pred": 1} | dict.fromkeys(["count", "tf32", *PICKS], 32)
    special |= {name: 1 + sum(bits) for name, bits in FLOATS.items()}
    return count * (special.get(element) or int(element[1:]))


def register_kind(element):
    """For a matrix. A tilde asks for a warp's operands to be of like size, or else every sum would be NaN."""
    if element == "tf32":
        return "~f32"
    if element not in FLOATS:
        return "s32" if element == "s32" else "b32"
    return f"~{element}" + (f"x{32 // bits_of(element)}" if bits_of(element) < 32 else "")


def draws(seed):
    return (
        np.frombuffer(hashlib.shake_128(seed.encode()).digest(16 * LANES), "<u8").reshape(LANES, 2).tolist()
    )


def edges_of(element):
    if element not in FLOATS:
        bits = bits_of(element)
        top = 1 << (bits - 1)
        return [0, 1, 2, 3, 127, 128, 255, 0x8000, 0x800000, top - 1, top, top + 1, -1, -2, -128, -129]
    exponent, fraction = FLOATS[element]
    one, infinity = ((1 << (exponent - 1)) - 1) << fraction, ((1 << exponent) - 1) << fraction
    normal, sign = 1 << fraction, 1 << (exponent + fraction)
    positive = [
        0,
        1,
        normal - 1,
        normal,
        one - 1,
        one,
        one + 1,
        infinity - 1,
        infinity,
        infinity + normal // 2,
    ]
    return [*positive, infinity + 1, *(sign + bits for bits in (0, 1, one, infinity - 1, infinity))]


def float_near(element, power, raw):
    exponent, fraction = FLOATS[element]
    biased = min(max((1 << (exponent - 1)) - 1 + power, 0), (1 << exponent) - 2)
    return (raw >> 63) << (exponent + fraction) | biased << fraction | raw % (1 << fraction)


def matrix_element(element, lane, raw, choice):
    warp = lane // 32
    if warp < 2 and choice % 100 == 0:
        return edges_of(element)[(choice >> 8) % 16]
    if warp in (2, 3) and choice % 4:
        return 0
    centre = {3: -66, 4: -14, 5: -70, 6: 62, 7: -126}.get(warp, 0)
    spread = 1 + warp % 4 * 3
    return float_near(element, centre + (choice >> 16) % (2 * spread) - spread, raw)


def element_of(element, position, lane, raw, choice):
    if element == "pred":
        return [0, 1, lane % 32 < 16][lane // 32] if lane < 96 else raw & 1
    if element in PICKS:
        return sum(PICKS[element][(raw >> 8 * i) % 256 % len(PICKS[element])] << 4 * i for i in range(8))
    if element == "count":
        return [255, 256, 257, -1][raw % 4] if choice % 16 == 0 else raw % 70
    # Half of the lanes hold every pair of edges of the first two operands.
    if lane < 256 and position is not None:
        return edges_of(element)[[lane, lane >> 4, choice][min(position, 2)] % 16]
    if lane < 16:
        return edges_of(element)[lane]
    if element not in FLOATS:
        return raw >> (choice >> 8) % 64 if choice % 2 else raw
    if choice % 8 == 0:
        return raw
    power = [-149, -126, -24, -14, 0, 0, 0, 4, 8, 15, 31, 63][(choice >> 8) % 12] + (choice >> 16) % 7 - 3
    # Few bits make ties.
    dropped = (choice >> 24) % FLOATS[element][1] if choice % 8 < 4 else 0
    return float_near(element, power, raw) >> dropped << dropped


def operand(kind, position, is_alone):
    element, count = parts_of(kind)
    bits = bits_of(element)
    values = [0] * LANES
    for part in range(count):
        for lane, (raw, choice) in enumerate(draws(f"{kind} {position} {part}")):
            if kind[0] == "~":
                value = matrix_element(element, lane, raw, choice)
            else:
                value = element_of(element, None if is_alone or part else position, lane, raw, choice)
            values[lane] |= value % (1 << bits) << part * bits
    return np.array(values, np.uint64)
