"""What a neighbour model is asked to learn, and where the work runs."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from nearkin.runtime.progress import Advance, stage
from nearkin.runtime.threads import run_blocks
from nearkin.supervised.spec import FeatureSpec

Task = TypeVar("Task")
Halfway = TypeVar("Halfway")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Runner:
    """Runs independent tasks on this process's threads, or on an executor."""

    n_jobs: int | None = 1
    verbose: bool = False
    executor: Executor | None = None

    def stage(self, description: str, n_steps: int) -> Advance:
        return stage(description, n_steps, verbose=self.verbose)

    def map(
        self,
        work: Callable[[Task], Result],
        tasks: Sequence[Task],
        advance: Advance = lambda steps: None,
    ) -> list[Result]:
        results: dict[int, Result] = {}

        def run(start: int, stop: int) -> None:
            results[start] = work(tasks[start])
            advance(1)

        if self.executor is None:
            run_blocks(run, len(tasks), self.n_jobs, smallest=1, largest=1)
        else:
            for place, result in enumerate(self.executor.map(work, tasks)):
                results[place] = result
                advance(1)
        return [results[place] for place in range(len(tasks))]

    def map_in_two_steps(
        self,
        first: Callable[[Task], Halfway],
        second: Callable[[Halfway], Result],
        tasks: Sequence[Task],
        advance: Advance,
    ) -> list[Result]:
        """`second(first(task))` for each. In halves, five long tasks keep two threads busy."""
        if self.executor is not None:
            return self.map(partial(_both, first, second), tasks, advance)
        halves: list[Future[Halfway]] = [Future() for _ in tasks]

        def step(at: int) -> Any:
            if at >= len(tasks):  # Its first half was begun earlier, so this cannot wait for ever.
                result = second(halves[at - len(tasks)].result())
                advance(1)
                return result
            try:
                return halves[at].set_result(first(tasks[at]))
            except BaseException as error:
                halves[at].set_exception(error)
                raise

        return self.map(step, range(2 * len(tasks)))[len(tasks) :]


def _both(
    first: Callable[[Task], Halfway], second: Callable[[Halfway], Result], task: Task
) -> Result:
    return second(first(task))


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The checked parameters of one fit. The estimators describe each of them."""

    spec: FeatureSpec
    learns_weights: bool
    target_scale: str
    cv: int
    seed: int
    runner: Runner
