"""An event loop whose clock jumps to the next timer, and processes that can be killed on it."""

import asyncio
import contextvars
import time
from contextlib import contextmanager
from unittest import mock

EPOCH = 1_800_000_000.0  # the true time at the start of every run
TURN_SECONDS = 2e-5  # each turn of the loop takes this long, so that no busy loop stops the clock
# Other tasks run for this long while a thread works on a function of that name; else for 4 ms.
THREAD_SECONDS = {"forecast": 1.0}

_process = contextvars.ContextVar("process", default=None)


class Process:
    """The tasks of one daemon. `host.clock_error` is added to the wall time that they read."""

    def __init__(self, host):
        self.host, self.alive, self._tasks = host, True, {}

    def start(self, coroutine):
        context = contextvars.copy_context()
        context.run(_process.set, self)
        return context.run(asyncio.create_task, coroutine)

    def adopt(self, task):
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        if not self.alive:
            task.get_loop().call_soon(task.cancel)

    def kill(self):
        self.alive = False
        for task in list(self._tasks):
            task.cancel()


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self._now, self._selector = 0.0, self

    def time(self):
        return self._now

    def select(self, timeout):
        assert timeout is not None, "every task waits, and no timer is set"
        self._now += max(timeout, TURN_SECONDS)

    def call_later(self, *arguments, **options):
        self._now += 1e-9  # timers with equal delays then fire in the order in which they were set
        return super().call_later(*arguments, **options)

    def create_task(self, coroutine, **options):
        task = super().create_task(coroutine, **options)
        if process := _process.get():
            process.adopt(task)
        return task

    def run_in_executor(self, _executor, function, *arguments):
        async def work():
            result = function(*arguments)
            await asyncio.sleep(THREAD_SECONDS.get(function.args[0].__name__, 0.004))
            return result

        return self.create_task(work())

    def _process_events(self, _events):
        pass

    def _write_to_self(self):
        pass


def now():
    """Seconds since the run began."""
    return asyncio.get_running_loop().time()


def later(seconds, function, *arguments):
    """Call a function of a model. It belongs to no process, whoever caused it."""
    loop = asyncio.get_running_loop()
    return loop.call_later(seconds, function, *arguments, context=contextvars.Context())


def timestamp(fraction=""):
    return time.strftime(f"%Y-%m-%dT%H:%M:%S{fraction}Z", time.gmtime(EPOCH + now()))


@contextmanager
def virtual_clocks(loop):
    """Make the `time` module follow the loop. No work takes CPU time."""

    def wall():
        process = _process.get()
        return EPOCH + loop.time() + (process.host.clock_error if process else 0.0)

    with mock.patch.multiple(
        time,
        time=wall,
        time_ns=lambda: int(wall() * 1e9),
        monotonic=lambda: 5000.0 + loop.time(),
        process_time=float,
        thread_time=float,
    ):
        yield
