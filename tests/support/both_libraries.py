"""Runs one script on BullMQ and on Bull."""

import pytest

from tests.support.scenes import BULL_RELEASES, RELEASES

USUAL = ("bullmq5", "bull4")
ON_BOTH_LIBRARIES = pytest.mark.parametrize(
    "release", [pytest.param(r, marks=() if r in USUAL else pytest.mark.soak) for r in (*RELEASES, *BULL_RELEASES)]
)
EITHER_LIBRARY = """
const isBull = !process.env.BULL.startsWith('bullmq');
const { queue, worker, schedule, daily, outside, until } = await import(isBull ? '../bull/lib.mjs' : './lib.mjs');
const work = (q, handler) => worker(q, isBull ? { '*': handler } : handler);
"""
