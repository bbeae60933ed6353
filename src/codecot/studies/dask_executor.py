"""A Dask cluster as a plain executor, whose own failures are errors and never verdicts."""

import asyncio
import concurrent.futures
import contextlib
import functools
import gc
import logging
import pkgutil
import platform
import time
import uuid
import warnings
from collections.abc import Callable, Iterator
from typing import Any, cast

import distributed

import codecot
from codecot.errors import CodeCoTError, InputError

log = logging.getLogger(__name__)

CONNECT_SECONDS = 10.0
# How long the cluster may be without workers: at the start, and later, when a dead one may yet be replaced.
FIRST_WORKER_SECONDS = 10.0
NEXT_WORKER_SECONDS = 60.0
_LOOK_EVERY_SECONDS = 1.0
_MOST_WAITING = 4096  # threads start only as calls come
_GO_ON = "Run the same command again; stored replies cost nothing."


class DaskExecutor(concurrent.futures.ThreadPoolExecutor):
    """Each call waits in a thread of its own. Dask's own executor would wait for ever once the last worker is gone."""

    def __init__(self, client: distributed.Client) -> None:
        super().__init__(_MOST_WAITING, thread_name_prefix="codecot-dask")
        self._client = client
        self._loop = cast(Any, client.loop).asyncio_loop
        self.slots: int = sum(client.nthreads().values())

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> concurrent.futures.Future[Any]:
        # In a partial, Dask does not search the arguments for its own keys and collections.
        return super().submit(self._call, functools.partial(fn, *args, **kwargs))

    def _call(self, call: Callable[[], Any]) -> Any:
        try:
            future = self._client.submit(call, key=f"codecot-{uuid.uuid4().hex}")
            # A time limit on Dask's own `result` would cancel the fetch, which it shares with other calls.
            fetched = asyncio.run_coroutine_threadsafe(asyncio.wait_for(future, None), self._loop)
            had_workers = time.monotonic()
            while not concurrent.futures.wait([fetched], _LOOK_EVERY_SECONDS).done:
                if self._client.nthreads():
                    had_workers = time.monotonic()
                elif time.monotonic() - had_workers > NEXT_WORKER_SECONDS:
                    raise CodeCoTError(f"The cluster has lost all its workers. Start some. {_GO_ON}")
            return fetched.result()
        except CodeCoTError:
            raise
        except distributed.KilledWorker:
            raise CodeCoTError(f"Workers keep dying on one task. Look at their logs and memory. {_GO_ON}") from None
        except Exception as error:
            raise CodeCoTError(f"The cluster failed ({type(error).__name__}: {error}). {_GO_ON}") from error


@contextlib.contextmanager
def dask_executor(address: str) -> Iterator[DaskExecutor]:
    # An earlier client that is collected while this one starts waits for a lock that its own thread holds.
    gc.collect()
    try:
        with warnings.catch_warnings(action="ignore", category=distributed.versions.VersionMismatchWarning):
            client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (ValueError, TypeError) as error:
        raise InputError(f"--scheduler cannot be {address!r} ({error}). It looks like tcp://host:8786") from None
    except OSError:
        raise InputError(f"No Dask scheduler answers at {address}. Check that, or start `dask scheduler`.") from None
    with client:
        _check_workers(client, address)
        executor = DaskExecutor(client)
        log.info("Running code on the cluster, %d at once.", executor.slots)
        try:
            yield executor
        finally:
            executor.shutdown(wait=False, cancel_futures=True)  # closing the client wakes those that still wait


def _check_workers(client: distributed.Client, address: str) -> None:
    try:
        client.wait_for_workers(1, timeout=FIRST_WORKER_SECONDS)
    except TimeoutError:
        raise CodeCoTError(f"The cluster has no workers. Start some with `dask worker {address}`.") from None
    # Only the standard library is named here, since a worker without codecot could not load a function of ours.
    for worker, version in client.run(pkgutil.resolve_name, "codecot:__version__", on_error="return").items():
        if version != codecot.__version__:
            has = f"has codecot {version}" if isinstance(version, str) else "lacks codecot"
            raise InputError(f"The worker at {worker} {has}. Install codecot[dask] {codecot.__version__} on each.")
    if others := set(client.run(platform.python_version).values()) - {platform.python_version()}:
        log.warning("Some workers run another Python (%s). Error texts differ, so repairs may too.", ", ".join(others))
