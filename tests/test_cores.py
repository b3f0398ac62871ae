import os

import pytest

from csvae_core import cores


@pytest.mark.parametrize(
    ("files", "threads", "expected"),
    [
        ({}, "", 8),
        ({}, "3", 3),
        ({}, "64", 8),
        ({}, "0", 1),
        ({}, "many", 8),
        ({"cpu.max": "max 100000\n"}, "", 8),
        ({"cpu.max": "150000 100000\n"}, "4", 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, "", 8),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, "", 4),
    ],
)
def test_the_lowest_limit_holds(tmp_path, monkeypatch, files, threads, expected):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "_CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    assert cores.cores() == expected


def test_blas_gets_its_threads_back_when_overlapping_limits_end():
    def threads():
        return {
            pool["num_threads"] for pool in cores._thread_pools().select(user_api="blas").info()
        }

    with cores._thread_pools().limit(limits=2, user_api="blas"):
        first, second = cores.one_blas_thread(), cores.one_blas_thread()
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        assert threads() == {1}
        second.__exit__(None, None, None)
        assert threads() == {2}
