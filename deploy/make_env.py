"""Write the .env that docker-compose.yaml needs. Secrets and accounts that it has already are kept."""

import argparse
import base64
import os
import re
import secrets
from pathlib import Path

SECRETS = (
    "POSTGRES_PASSWORD",
    "AIRFLOW_DB_PASSWORD",
    "BENCHGATE_DB_PASSWORD",
    "REDIS_PASSWORD",
    "AIRFLOW_JWT_SECRET",
    "AIRFLOW_API_SECRET",
)
USERS = "BENCHGATE_USERS"
# In place of root.
UNPRIVILEGED_ID = 50000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option, may in (("--user", "may trigger DAGs, and approve"), ("--viewer", "may only read")):
        parser.add_argument(option, type=_name, nargs="+", action="extend", default=[], help=may)
    asked = parser.parse_args()
    if both := {*asked.user} & {*asked.viewer}:
        parser.error(f"{', '.join(sorted(both))} cannot be a user and a viewer")
    if "admin" in asked.user + asked.viewer:
        parser.error("admin is always there, as the administrator")

    roles = {"admin": "admin"} | dict.fromkeys(asked.user, "user") | dict.fromkeys(asked.viewer, "viewer")
    path = Path(".env")
    lines = _completed(path.read_text(encoding="utf-8-sig").splitlines() if path.exists() else [], roles)
    # Left to Docker, the folder would belong to root.
    Path("config/releases").mkdir(parents=True, exist_ok=True)
    draft = Path(".env.new")
    draft.touch(mode=0o600)
    draft.write_text("\n".join(lines) + "\n", encoding="utf-8")
    draft.replace(path)
    print(f"Wrote {path}; the accounts and their passwords are in {USERS}. Next: docker compose up --wait")


def _name(text: str) -> str:
    if not re.fullmatch(r"[\w.@-]+", text):
        raise argparse.ArgumentTypeError(f"{text!r} may hold only letters, digits and . _ - @")
    return text


def _completed(lines: list[str], roles: dict[str, str]) -> list[str]:
    found = [re.match(r"\s*(?:export\s+)?(\w+)\s*=\s*(.*?)\s*$", line) for line in lines]
    given = {match[1]: match[2].strip("'\"") for match in found if match}
    fresh = {name: secrets.token_hex(32) for name in SECRETS}
    fresh["AIRFLOW_FERNET_KEY"] = base64.urlsafe_b64encode(secrets.token_bytes(32)).decode()
    fresh["BENCHGATE_UID"] = str(os.getuid() or UNPRIVILEGED_ID)
    written = {name: value for name, value in fresh.items() if not given.get(name)}
    # In single quotes, Compose leaves a password's `$` alone.
    written[USERS] = f"'{_accounts(given.get(USERS, ''), roles)}'"
    kept = [line for line, match in zip(lines, found, strict=True) if not (match and match[1] in written)]
    return kept + [f"{name}={value}" for name, value in written.items()]


def _accounts(entries: str, roles: dict[str, str]) -> str:
    accounts = {entry.strip().partition(":")[0]: entry.strip() for entry in entries.split(",") if entry}
    for name, role in roles.items():
        password = "".join(accounts.get(name, "").split(":", 2)[2:]) or secrets.token_hex(12)
        accounts[name] = f"{name}:{role}:{password}"
    return ",".join(accounts.values())


if __name__ == "__main__":
    main()
