"""Tasks in two steps give what one step after the other would."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor

import pytest

from nearkin.supervised.settings import Runner

PATIENCE = 60  # seconds, after which a thread is taken to hang


def in_two_steps(runner, first, second, tasks, advance=lambda steps: None):
    """On a thread of its own, so that a hang fails this test alone."""
    outcome = Future()

    def run():
        try:
            outcome.set_result(runner.map_in_two_steps(first, second, tasks, advance))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result(PATIENCE)


@pytest.mark.parametrize("n_jobs", [1, 2, 16])
@pytest.mark.parametrize("n_tasks", [0, 1, 5])
def test_results_keep_their_order_and_each_task_is_one_step_of_progress(n_tasks, n_jobs):
    steps = []
    found = in_two_steps(Runner(n_jobs), str, lambda text: text * 2, range(n_tasks), steps.append)
    assert found == [f"{task}{task}" for task in range(n_tasks)]
    assert steps == [1] * n_tasks


def test_an_executor_does_both_steps():
    steps = []
    with ThreadPoolExecutor(2) as pool:
        found = in_two_steps(Runner(executor=pool), abs, str, [-3, 1, -2], steps.append)
    assert (found, steps) == (["3", "1", "2"], [1, 1, 1])


def test_a_second_step_runs_while_an_earlier_task_is_still_in_its_first():
    later_is_done = threading.Event()

    def first(task):
        assert task or later_is_done.wait(PATIENCE)
        return task

    def second(task):
        later_is_done.set()
        return -task

    assert in_two_steps(Runner(3), first, second, [0, 1]) == [0, -1]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("n_jobs", [1, 2, 16])
@pytest.mark.parametrize("failing", [0, 4])
def test_an_error_in_either_step_comes_through(failing, n_jobs, error):
    def fail(task):
        if task == failing:
            raise error("this task")
        return task

    for steps in ((fail, int), (int, fail)):
        with pytest.raises(error, match="this task"):
            in_two_steps(Runner(n_jobs), *steps, range(5))


def test_an_error_wakes_the_thread_that_waits_for_that_task():
    later_is_done = threading.Event()

    def first(task):
        if not task:  # By then a thread has taken its second step, which is handed out earlier.
            assert later_is_done.wait(PATIENCE)
            raise ValueError("this task")

    with pytest.raises(ValueError, match="this task"):
        in_two_steps(Runner(3), first, lambda _: later_is_done.set(), [0, 1])
