import pytest

from fbcc.groups.order import Queue


def sweep_of_m(seeds, tasks=10):
    runs = [(seed, m) for seed in range(seeds) for m in range(2, tasks + 1)]
    return dict(enumerate([f"{seed} {task} {min(m, task)}" for task in range(1, tasks + 1)] for seed, m in runs))


def simulate(keys, cores):
    """Every task takes one tick. Returns the order of starts, and the ticks that cores spent waiting for a prefix."""
    queue, running, made, maker, order, waited = Queue(keys), [], set(), {}, [], 0

    def done(run):
        return sum(key in made for key in keys[run])

    while queue or running:
        while queue and len(running) < cores:
            order.append(run := queue.take({each: done(each) for each in running}))
            running.append(run)
            maker = dict.fromkeys(keys[run], run) | maker
        busy = [key for run in running if maker[key := keys[run][done(run)]] == run]
        waited += len(running) - len(busy)
        made.update(busy)
        running = [run for run in running if done(run) < len(keys[run])]
    return order, waited


@pytest.mark.parametrize(("seeds", "cores", "waited"), [(1, 2, 2), (2, 2, 0), (5, 2, 2), (4, 4, 0)])
def test_a_core_waits_only_for_the_tasks_that_every_run_left_needs(seeds, cores, waited):
    """Those are the first two of the last seed, if it starts alone."""
    order, found = simulate(keys := sweep_of_m(seeds), cores)
    assert (sorted(order), found) == (list(keys), waited)


def test_it_keeps_to_the_given_order_where_nothing_is_gained_by_leaving_it():
    assert [run // 9 for run in simulate(sweep_of_m(3), cores=1)[0]] == [0] * 9 + [1] * 9 + [2] * 9
    queue = Queue({run: [] for run in range(4)})
    assert [queue.take({}) for _ in range(4)] == [0, 1, 2, 3]
