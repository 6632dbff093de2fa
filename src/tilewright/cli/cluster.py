"""The flags with which `build` and `sweep` use a cluster."""

from __future__ import annotations

from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext

from tilewright.cli_base.flags import Parser, integer
from tilewright.engine.cluster.client import Cluster
from tilewright.engine.cluster.work import ClusterCompilers
from tilewright.engine.kernels import Compilers, KernelFolder


def add_cluster_flags(parser: Parser) -> None:
    parser.flag(
        "--scheduler", metavar="ADDRESS", help="work on this Dask scheduler's workers; or its .json file"
    )
    parser.flag("--wait", type=integer(0), default=60, metavar="S", help="for a Dask worker (default: 60)")


def chosen_cluster(flags: Namespace, kind: str | None = None) -> AbstractContextManager[Cluster | None]:
    return nullcontext() if flags.scheduler is None else Cluster(flags.scheduler, flags.wait, kind)


def compilers_for(cluster: Cluster | None, folder: KernelFolder, flags: Namespace) -> Compilers:
    if cluster is None:
        return Compilers(folder, flags.num_workers)
    return ClusterCompilers(cluster, folder, flags.num_workers)
