"""Start Airflow's API server with the accounts in BENCHGATE_USERS: NAME:ROLE:PASSWORD, comma-separated."""

import json
import os
import sys
from pathlib import Path

ROLES = ("admin", "op", "user", "viewer")


def main() -> None:
    accounts = [entry.strip().split(":", 2) for entry in os.environ.pop("BENCHGATE_USERS").split(",")]
    for number, account in enumerate(accounts, 1):
        if len(account) != 3 or not all(account) or account[1] not in ROLES:
            roles = ", ".join(ROLES)
            sys.exit(f"BENCHGATE_USERS: entry {number} is not NAME:ROLE:PASSWORD with a role of {roles}")
    passwords = Path.home() / "passwords.json"
    passwords.touch(mode=0o600)
    passwords.write_text(json.dumps({name: password for name, _, password in accounts}))
    os.environ["AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE"] = str(passwords)
    os.environ["AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS"] = ",".join(
        f"{n}:{role}" for n, role, _ in accounts
    )
    os.execvp("airflow", ["airflow", "api-server"])


if __name__ == "__main__":
    main()
