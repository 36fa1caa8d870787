import threading
import time

from buildkit.support import background
from buildkit.support.cores import Pool


def queued(pool, order, name, **how):
    """Starts a job, and returns once it waits."""

    def work():
        with pool.taken(name, **how):
            order.append(name)

    before, job = len(pool._queue), background.start(work)
    while len(pool._queue) == before:
        time.sleep(0.001)
    return job


def test_the_most_urgent_goes_first_and_equals_keep_their_order():
    pool, order = Pool(1), []
    with pool.taken("busy"):
        urgencies = {"short": 1, "long": 9, "as short": 1}
        jobs = [queued(pool, order, name, urgency=urgency) for name, urgency in urgencies.items()]
    assert [job.result(60) for job in jobs] == [None] * 3
    assert order == ["long", "short", "as short"]


def test_a_job_that_wants_all_cores_is_not_passed_by_small_ones():
    pool, order = Pool(2), []
    with pool.taken("busy"):
        jobs = [queued(pool, order, "all", cores=2), queued(pool, order, "small")]
        with pool.taken("none", cores=0):
            assert order == []
    assert ([job.result(60) for job in jobs], order) == ([None] * 2, ["all", "small"])


def test_jobs_of_one_name_take_turns():
    pool, entered = Pool(2), threading.Event()

    def second():
        with pool.taken("ggml.o"):
            entered.set()

    with pool.taken("ggml.o"):
        background.start(second)
        assert not entered.wait(0.1)
    assert entered.wait(60)
