"""The tests' base image, made by debootstrap and cached. As a script it needs no installed package."""

import fcntl
import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

BASE_PACKAGES = "ca-certificates,python3,python3-numpy,python3-venv"
CA_BUNDLE = Path("/etc/ssl/certs/ca-certificates.crt")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "benchgate-tests"


def base_archive():
    """A minimal Debian from this machine's mirror, which trusts and reaches what this machine does."""
    mirror, release = _debian_mirror()
    added = {CA_BUNDLE: CA_BUNDLE.read_text(), Path("/etc/pip.conf"): _pip_settings()}
    key = hashlib.sha256(repr((mirror, release, BASE_PACKAGES, added)).encode()).hexdigest()[:12]
    archive = CACHE / f"base-{key}.tar"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not archive.exists():
            _bootstrap(archive, mirror, release, added)
    return archive


def _bootstrap(archive, mirror, release, added):
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        root, partial = Path(name, "root"), Path(name, "base.tar")
        options = ["--variant=minbase", f"--include={BASE_PACKAGES}"]
        _output("debootstrap", *options, release, root, mirror)
        for path, text in added.items():
            (root / path.relative_to("/")).write_text(text)
        unwanted = [
            "var/cache/apt",
            "var/lib/apt/lists",
            "usr/share/doc",
            "usr/share/locale",
            "usr/share/man",
        ]
        _output("tar", "-C", root, *(f"--exclude=./{path}/*" for path in unwanted), "-cf", partial, ".")
        partial.rename(archive)


def _debian_mirror():
    sources = _output("apt-get", "indextargets", "--format", "$(REPO_URI) $(CODENAME)", "Label: Debian")
    releases = [line.split() for line in sources.splitlines()]
    assert releases, "apt knows no Debian mirror; on Debian, run `apt-get update`"
    # `bookworm` rather than `bookworm-updates`.
    return min(releases, key=lambda source: len(source[1]))


def _pip_settings():
    index = os.environ.get("PIP_INDEX_URL")
    return "[global]\n" + (f"index-url = {index}\n" if index else "")


def _output(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    return done.stdout


if __name__ == "__main__":
    print(base_archive())
