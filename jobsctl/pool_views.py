"""The pool types of `jobsctl.views`."""

from jobsctl.views import PoolInfo, WorkerInfo, check_pool_name

__all__ = ["PoolInfo", "WorkerInfo", "check_pool_name"]
