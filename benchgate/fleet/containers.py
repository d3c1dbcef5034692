"""What a job's container is given, and which image it runs."""

import re
from collections.abc import Iterator

from benchgate.fleet.hosts import Host

# Where the target's root is mounted, and the folder below it that serves as the user's home.
ROOT = "/benchgate"
HOME = "cache/home"
LOCKS = "/tmp/benchgate-locks"

INSPECT_FORMAT = "{{.Id}}{{range .RepoDigests}} {{.}}{{end}}"

MEMLOCK = "--ulimit=memlock=-1"
OPTIONS = [
    *("--rm", "--init", "--pull=never", "--network=host", "--shm-size=16g"),
    # An image's health check would run beside the measurements.
    "--no-healthcheck",
    # For binding memory to a NUMA node.
    "--cap-add=SYS_NICE",
]


def pull_policy(host: Host) -> str:
    """Unless the host says, only a name that states its registry is pulled, and a tag afresh each time.

    So a mistyped local name never fetches a stranger's image, and `:nightly` is never last night's.
    """
    if host.pull:
        return host.pull
    image = host.image or ""
    registry, slash, _ = image.partition("/")
    if not slash or not ("." in registry or ":" in registry or registry == "localhost"):
        return "never"
    return "missing" if "@" in image else "always"


def digest(image: str, inspected: str) -> str:
    """From a line in INSPECT_FORMAT: the digest in the image's own repository, else in any, else its id."""
    image_id, *pinned = inspected.split() or [""]
    folder, slash, name = image.partition("@")[0].rpartition("/")
    repository = folder + slash + name.partition(":")[0]
    ranked = sorted(pinned, key=lambda other: (other != image, not other.startswith(f"{repository}@")))
    return ranked[0].partition("@")[2] if ranked else image_id


def environment(host: Host) -> dict[str, str]:
    return {"HOME": f"{ROOT}/{HOME}", **host.env}


def mounts(host: Host) -> Iterator[tuple[str, ...]]:
    """Source, target, and `readonly` where asked for."""
    for mount in host.mounts:
        source, *rest = mount.split(":")
        target = rest[0] if rest and rest[0].startswith("/") else re.sub("^~", f"{ROOT}/{HOME}", source)
        yield (source, target, "readonly") if "ro" in rest else (source, target)
