import pytest

from fbcc.experiments.runner import order_starts

TASKS = 10


def sweep_of_m(seeds):
    """The seed and the M of each run, as a study lists them."""
    return dict(enumerate((seed, m) for seed in range(seeds) for m in range(2, TASKS + 1)))


def ticks_spent_waiting(runs, order, cores):
    """Every task takes one tick, and a run waits while another trains a prefix that it needs."""
    prefixes = {run: [(seed, task, min(m, task)) for task in range(1, TASKS + 1)] for run, (seed, m) in runs.items()}
    queue, running, made, maker, waited = list(order), [], set(), {}, 0
    while queue or running:
        while queue and len(running) < cores:
            running.append(queue.pop(0))
            maker = dict.fromkeys(prefixes[running[-1]], running[-1]) | maker
        needed = {run: next(prefix for prefix in prefixes[run] if prefix not in made) for run in running}
        trained = [prefix for run, prefix in needed.items() if maker[prefix] == run]
        waited += len(running) - len(trained)
        made.update(trained)
        running = [run for run in running if not made.issuperset(prefixes[run])]
    return waited


def order_of(runs, cores):
    return order_starts({run: seed for run, (seed, _) in runs.items()}, cores)


@pytest.mark.parametrize(("seeds", "cores"), [(2, 2), (5, 2), (5, 4)])
def test_with_a_seed_for_each_core_no_core_waits_for_a_prefix(seeds, cores):
    runs = sweep_of_m(seeds)
    order = order_of(runs, cores)
    assert sorted(order) == list(runs)
    assert ticks_spent_waiting(runs, order, cores) == 0 < ticks_spent_waiting(runs, runs, cores)


def test_a_batch_of_seeds_has_all_started_before_the_next():
    runs = sweep_of_m(4)
    assert order_of(runs, cores=1) == list(runs)
    assert [runs[run][0] for run in order_of(runs, cores=2)] == [0, 1] * 9 + [2, 3] * 9
