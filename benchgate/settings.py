"""Where state lives."""

import os
from pathlib import Path


def home() -> Path:
    return Path(os.environ.get("BENCHGATE_HOME") or "~/.benchgate").expanduser().absolute()


def database_url() -> str:
    return os.environ.get("BENCHGATE_DB") or f"sqlite:///{home() / 'benchgate.db'}"
