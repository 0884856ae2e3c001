"""Scratch memory is used again, but never while anything still holds it."""

import pytest

from modeling_elmo.ops.cpu import scratch as cpu_scratch
from modeling_elmo.ops.cpu.scratch import scratch


@pytest.fixture(autouse=True)
def pool(monkeypatch):
    monkeypatch.setattr(cpu_scratch, "_pool", {})
    return cpu_scratch._pool


def test_it_comes_back_with_its_last_view(pool):
    first = scratch(300, 1000)
    address, corner = first.data_ptr(), first[:1, :1]
    del first
    other = scratch(300, 1000)
    assert other.data_ptr() != address
    assert address % 64 == 0
    del corner
    assert len(pool) == 1
    assert scratch(299, 1000).data_ptr() == address


def test_only_the_newest_is_kept(pool, monkeypatch):
    monkeypatch.setattr(cpu_scratch, "_MAX_POOL_BYTES", 3 * 2**20)
    held = [scratch(2**18) for _ in range(5)]
    newest = held[-1].data_ptr()
    while held:
        del held[0]
    scratch(2**20)  # too large to keep
    assert len(pool) == 2
    assert scratch(2**18).data_ptr() == newest
