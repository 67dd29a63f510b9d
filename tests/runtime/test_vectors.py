"""Each vector operation against NumPy, on whatever instructions this processor has."""

import numpy as np
import pytest
from numba import TypingError, njit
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


def test_a_tile_of_bytes_is_tested_and_taken_block_by_block():
    @njit
    def operate(codes, out, low, high):
        tile = v.load_like(v.zero_bytes(), codes, 0)
        found = v.any_at_most(tile, low - 1), v.any_at_most(tile, low)
        for block in range(v.n_lanes(tile) // v.LANES):
            out[block], tile = v.bits_between(v.first_block(tile), low, high), v.next_blocks(tile)
        return found

    codes = RANDOM.integers(8, 256, size=v.BYTE_LANES, dtype=np.uint8)
    codes[-3], out = 7, np.empty(v.BYTE_LANES // v.LANES, np.int64)
    assert operate(codes, out, 7, 200) == (False, True)
    assert_array_equal(np.unpackbits(out.view(np.uint8), bitorder="little"), codes <= 200)


@pytest.mark.skipif(not v.CAN_LOOK_UP, reason="the processor cannot")
def test_bytes_are_looked_up_in_a_table():
    @njit
    def operate(codes, tables):
        v.store(codes, 0, v.look_up(v.load_like(v.zero_bytes(), codes, 0), tables, 1))

    codes = RANDOM.integers(v.TABLE_SIZE, size=v.BYTE_LANES, dtype=np.uint8)
    tables = RANDOM.integers(256, size=(3, v.TABLE_SIZE), dtype=np.uint8)
    wanted = tables[1, codes]
    operate(codes, tables)
    assert_array_equal(codes, wanted)


def test_gathering_repeats_the_last_row():
    @njit
    def operate(matrix, rows, out):
        cells = v.gather(matrix, rows, 2)
        v.store(out, 0, v.with_lane(v.maximum(cells, 9.0), v.lane(cells, 1), 0))

    out = np.empty(v.FEW_LANES)
    operate(np.arange(20.0).reshape(5, 4), np.array([4, 0, 3]), out)
    assert out.tolist() == [2, 9] + [14] * (v.FEW_LANES - 2)


def test_equal_integers_are_marked():
    operate = njit(lambda values: v.bits_equal(values, 1, 7))
    assert operate(np.array([7, 7, 0, 7, 1, 2, 3, 4, 7, 7])) == 0b10000101


def test_a_view_of_vectors_reads_and_writes_its_array():
    @njit
    def operate(values):
        vectors = v.as_vectors(values)
        vectors[1, 2] += vectors[0][1] * 2.0
        return vectors.shape, vectors.size

    values = np.random.default_rng(0).random((2, 3, v.FEW_LANES))
    wanted = values.copy()
    wanted[1, 2] += 2 * wanted[0, 1]
    assert operate(values) == ((2, 3), 6)
    assert_array_equal(values, wanted)


def test_a_view_of_vectors_needs_adjacent_items():
    with pytest.raises(TypingError):
        njit(lambda values: len(v.as_vectors(values)))(np.zeros((3, 2 * v.FEW_LANES))[:, ::2])


def test_a_run_is_several_vectors_as_one():
    @njit
    def operate(values, out):
        vectors = v.as_vectors(values)
        v.store(v.as_vectors(out), 1, v.load_run(vectors, 2) - v.repeated(vectors[0]))

    values = np.random.default_rng(0).random((v.RUN + 2, v.FEW_LANES))
    out = np.zeros_like(values)
    operate(values, out)
    assert_array_equal(out[1:-1], values[2:] - values[0])
    assert not out[[0, -1]].any()


def test_signs():
    @njit
    def operate(values):
        v.store(values, 0, v.sign(v.load_like(v.few_zeros(), values, 0)))

    values = np.array([-np.inf, -2, -5e-324, -0.0, 0.0, 5e-324, np.inf, np.nan])
    operate(values)
    assert values.tolist() == [-1, -1, -1, 0, 0, 1, 1, 0]


def test_one_unequal_lane_is_noticed_and_nan_equals_nothing():
    @njit
    def operate(values):
        four = v.load_like(v.four_zeros(), values, 1)
        return v.all_equal(four, 0.0), v.all_equal(four, four)

    assert operate(np.array([1, 1, 1, 1, 0, -0.0, 0, 0, 1])) == (True, True)
    for at in range(4, 8):
        assert operate(np.where(np.arange(8) == at, 3.0, 0)) == (False, True)
        assert operate(np.where(np.arange(8) == at, np.nan, 0)) == (False, False)


def test_bits_are_counted_in_each_lane():
    @njit
    def operate(words, out):
        v.store(out, 0, v.bit_counts(v.as_vectors(words)[0]))

    words = np.random.default_rng(0).integers(-(2**63), 2**63, size=(1, v.FEW_LANES))
    words[0, :3] = 0, -1, -(2**63)
    out = np.empty(v.FEW_LANES)
    operate(words, out)
    assert out.tolist() == [(word % 2**64).bit_count() for word in words[0].tolist()]
