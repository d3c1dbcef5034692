"""Where a launcher gets its credentials. Airflow has its own, from its connections."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from benchgate.fleet.hosts import Host

if TYPE_CHECKING:
    from asyncssh import SSHClientConnection

    from benchgate.fleet.ssh import Connect


@dataclass(frozen=True)
class ClusterLogin:
    """A kubeconfig's path or content, or the Pod's own account. Without any, what `kubectl` would use."""

    path: str | None = None
    content: str | None = field(default=None, repr=False)
    in_cluster: bool = False
    context: str | None = None
    namespace: str | None = None


async def own_ssh_login(host: Host) -> "SSHClientConnection":
    # asyncssh takes a tenth of a second to import, which a run on this machine does without.
    from benchgate.fleet.ssh import connect_ssh

    return await connect_ssh(host)


async def own_cluster_login(host: Host) -> ClusterLogin:
    assert host.kubernetes
    if host.needs_airflow:
        raise ValueError("only Airflow can read a `connection`; give the pool a `kubeconfig` as well")
    return ClusterLogin(host.kubernetes.kubeconfig, context=host.kubernetes.context)


@dataclass(frozen=True)
class Access:
    ssh: "Connect" = own_ssh_login
    kubernetes: Callable[[Host], Awaitable[ClusterLogin]] = own_cluster_login


# The files of the user who runs benchgate.
OWN_ACCESS = Access()
