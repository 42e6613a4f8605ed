import jax
import numpy as np
import pytest

from sbival.core.compile import compat
from sbival.core.compile.programs import Program
from sbival.core.compile.threefry import unrolled_threefry


@pytest.mark.parametrize(
    ("words", "expected"),
    [  # Known answers of Random123, the reference implementation.
        ((0, 0, 0, 0), (0x6B200159, 0x99BA4EFE)),
        ((0xFFFFFFFF,) * 4, (0x1CB996FC, 0xBB002BE7)),
        ((0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_known_answers(words, expected):
    assert tuple(map(int, unrolled_threefry(*np.array(words, np.uint32)))) == expected


@pytest.mark.parametrize("partitionable", [True, False])
def test_a_program_draws_the_bits_of_plain_jax(partitionable):
    def draw(seed):
        key = jax.random.key(seed)
        keys = jax.random.split(jax.random.fold_in(key, 7), 3)
        return (
            [jax.random.bits(key, shape) for shape in ((), (0,), (5, 3))],
            jax.vmap(lambda key: jax.random.bits(key, (7,), np.uint8))(keys),
            jax.lax.map(jax.random.uniform, keys),
        )

    with jax.threefry_partitionable(partitionable):
        np.testing.assert_equal(Program(draw, 11)(11), jax.device_get(draw(11)))


def test_this_jax_takes_the_hash_without_a_loop():
    assert compat.can_compile_quickly()
    traced = jax.jit(lambda seed: jax.random.bits(jax.random.key(seed), (3,))).trace(0)
    assert (
        "while"
        not in compat.compiled_quickly(traced, {"threefry2x32": unrolled_threefry}).as_text()
    )
