# SPDX-License-Identifier: BSD-3-Clause
"""Fixtures that start the classes of harness.py, and clean up after them."""

import fcntl
import itertools
import os
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "hosts")
import harness  # noqa: E402


@pytest.fixture
def folders(tmp_path):
    return (tmp_path / f"run {number}" for number in itertools.count())


@pytest.fixture
def run(folders):
    """run(command, nics=[SPEC...], options=[...], status=0) gives a Finished."""
    return lambda command, **keywords: harness.Finished(next(folders), command, **keywords)


@pytest.fixture
def sessions():
    started = []
    yield started
    for session in started:
        session.kill()


@pytest.fixture
def session(folders, sessions):
    """session(command, nics=[SPEC...], options=[...]) gives a Session."""
    def start(command, **keywords):
        sessions.append(harness.Session(next(folders), command, **keywords))
        return sessions[-1]
    return start


@pytest.fixture
def testpmd(folders, sessions):
    """testpmd(nics=[SPEC...], driver="strider", devargs="", arguments=[...]) gives a Testpmd."""
    def start(**keywords):
        sessions.append(harness.Testpmd(next(folders), **keywords))
        return sessions[-1]
    return start


@pytest.fixture
def background():
    """background(command) starts a process that ends with the test."""
    processes = []

    def start(command, **keywords):
        processes.append(subprocess.Popen(command, **keywords))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def root():
    if os.geteuid() != 0:
        pytest.skip("needs root")


@pytest.fixture
def hugepages(root):
    """EAL options for a primary and its secondaries, with hugepages set aside for this test."""
    pages = 128
    pool = Path("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages")
    prefix = f"strider-{uuid.uuid4().hex[:8]}"
    mount = Path("/tmp") / prefix

    def grow(count):
        with pool.open() as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)  # suites run side by side
            before = int(pool.read_text())
            pool.write_text(str(max(before + count, 0)))
            return int(pool.read_text()) - before

    try:
        added = grow(pages)
    except OSError as error:
        pytest.skip(f"cannot set hugepages aside: {error}")
    mount.mkdir()
    mounted = subprocess.run(["mount", "-t", "hugetlbfs", "-o", "pagesize=2M", "none",
                              mount]).returncode == 0
    try:
        if added < pages or not mounted:
            pytest.skip("cannot set hugepages aside")
        # EAL's usual address is taken under AddressSanitizer, and a random one may be taken in a
        # secondary.
        yield ["--base-virtaddr=0x200000000000", "--huge-dir", str(mount), "--file-prefix", prefix]
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", mount], check=True)
        mount.rmdir()
        shutil.rmtree(Path("/var/run/dpdk") / prefix, ignore_errors=True)
        grow(-added)
