"""Each vector operation against NumPy, on whatever instructions this processor has."""

import numpy as np
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal

from nearkin.runtime import vectors as v

RANDOM = np.random.default_rng(0)


def test_integer_lanes():
    @njit
    def operate(codes, out):
        a, b = v.load(codes, 0), v.load(codes, v.LANES)
        results = (a + b, a - b, a & b, a | 5, v.minimum(a, b), v.gap(a & 32767, b & 32767))
        for row, result in enumerate((*results, v.where_equal(a, b, 9, v.lane_numbers()))):
            v.store(out, row * v.LANES, result)
        return v.smallest(a), v.lowest_bit(v.bits_at_most(a, 1)), v.count_at_most(a, 1)

    codes = RANDOM.integers(1, 2**16, size=(2, v.LANES), dtype=np.uint16)
    codes[:, [41, 50]] = 1
    out = np.empty((7, v.LANES), np.uint16)
    assert operate(codes, out) == (1, 41, 2)
    a, b = codes.astype(int)
    saturated = np.clip([a + b, a - b], 0, 65535)
    gap, chosen = abs(a % 32768 - b % 32768), np.where(a == b, 9, np.arange(v.LANES))
    assert_array_equal(out, [*saturated, a & b, a | 5, np.minimum(a, b), gap, chosen])


def test_float_lanes():
    @njit
    def operate(values, out):
        width = values.shape[1]
        a, b = v.load(values, 0), v.load(values, width)
        results = (a + b, a - 2, a * b, v.minimum(a, b), v.gap(a, b), v.multiply_add(a, b, 3))
        for row, result in enumerate((*results, v.square_root(a), a / b)):
            v.store(out, row * width, result)

    for dtype, width in ((np.float32, v.LANES), (np.float64, v.DOUBLE_LANES)):
        a, b = values = RANDOM.random((2, width), dtype)
        out = np.empty((8, width), dtype)
        operate(values, out)
        wanted = [a + b, a - 2, a * b, np.minimum(a, b), abs(a - b), a * b + 3, np.sqrt(a)]
        assert_allclose(out, [*wanted, a / b], rtol=2 * np.finfo(dtype).eps)


def test_a_tile_is_one_wide_vector():
    @njit
    def operate(codes):
        lanes = v.tile_lane_numbers()
        second = v.load_like(lanes, codes, 1)
        v.store(codes, 0, (v.to_uint16(v.to_float32(second)) >> 3) + lanes)
        return v.smallest(second)

    codes = RANDOM.integers(2**16, size=(2, v.TILE_LANES), dtype=np.uint16)
    assert operate(codes) == codes[1].min()
    assert_array_equal(codes[0], codes[1] // 8 + np.arange(v.TILE_LANES))


def test_conversions_are_unsigned_and_round_down():
    @njit
    def shrink(codes):
        v.store(codes, 0, v.to_uint16(v.to_float32(v.load(codes, 0)) * 0.75))

    codes = RANDOM.integers(2**16, size=v.LANES, dtype=np.uint16)
    wanted = codes.astype(int) * 3 // 4
    shrink(codes)
    assert_array_equal(codes, wanted)
