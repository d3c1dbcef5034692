"""Writing and reading what one host gave in a run: its record and its results."""

import json
import struct
from collections.abc import Collection, Sequence
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa

from benchgate.model import HostRecord, Result
from benchgate.store import documents, schema
from benchgate.store.database import batches, insert_new
from benchgate_runner.protocol import Device

_SERIES_FIELDS = (
    *("benchmark", "case", "params", "version", "provider", "device_model"),
    *("metric", "unit", "better", "gated", "timer", "conditions"),
)


def lock_host(connection: sa.Connection, run_pk: int, name: str, **if_new: str) -> sa.Row[Any]:
    """The host's row in this run, made if need be, and held until the transaction ends."""
    hosts = schema.hosts
    connection.execute(insert_new(connection, hosts), {"run_pk": run_pk, "name": name, **if_new})
    query = sa.select(hosts).where(hosts.c.run_pk == run_pk, hosts.c.name == name)
    return connection.execute(query.with_for_update()).one()


def write_record(connection: sa.Connection, host_pk: int, record: HostRecord) -> None:
    environment = {
        "devices": [asdict(device) for device in record.devices],
        "versions": dict(record.versions),
        "system": {section: dict(entries) for section, entries in record.system.items()},
        "gaps": dict(record.gaps),
        "skipped": record.skipped,
    }
    connection.execute(
        sa.update(schema.hosts).where(schema.hosts.c.pk == host_pk),
        {
            "state": record.state,
            "reason": record.reason,
            "image": record.image,
            "image_digest": record.image_digest,
            "faults": record.faults,
            "environment": documents.put(connection, json.dumps(environment)),
        },
    )


def read_records(connection: sa.Connection, run_pk: int) -> dict[str, HostRecord]:
    hosts = schema.hosts
    columns = [column for column in hosts.c if column is not hosts.c.details]
    query = sa.select(*columns, schema.documents.c.content).join_from(hosts, schema.documents)
    records = {}
    for row in connection.execute(query.where(hosts.c.run_pk == run_pk).order_by(hosts.c.pk)):
        environment = documents.unpack(row.content)
        environment["devices"] = tuple(Device(**device) for device in environment["devices"])
        environment["skipped"] = tuple(environment.get("skipped", ()))
        records[row.name] = HostRecord(
            state=row.state,
            reason=row.reason,
            image=row.image,
            image_digest=row.image_digest,
            faults=tuple(row.faults),
            **environment,
        )
    return records


def series_pks(connection: sa.Connection, results: Sequence[Result]) -> list[int]:
    """Each result's row in `series`. Call it once a transaction: its order keeps writers from deadlock."""
    described = [repr([getattr(result, name) for name in _SERIES_FIELDS]) for result in results]
    rows = {text: _series_row(result) for text, result in dict(zip(described, results, strict=True)).items()}
    by_digest = {row["digest"]: row for row in rows.values()}
    found = _find_series(connection, list(by_digest))
    if new := sorted(by_digest.keys() - found.keys()):
        connection.execute(insert_new(connection, schema.series), [by_digest[digest] for digest in new])
        found |= _find_series(connection, new)
    return [found[rows[text]["digest"]] for text in described]


def _series_row(result: Result) -> dict[str, Any]:
    row = {name: getattr(result, name) for name in _SERIES_FIELDS}
    row |= {"params": dict(result.params), "conditions": dict(result.conditions)}
    key = result.series_key
    digest = documents.digest(json.dumps(row, sort_keys=True))
    return row | {"digest": digest, "key": key, "key_digest": documents.digest(key)}


def _find_series(connection: sa.Connection, digests: Sequence[str]) -> dict[str, int]:
    query = sa.select(schema.series.c.digest, schema.series.c.pk)
    return {
        digest: pk
        for batch in batches(digests)
        for digest, pk in connection.execute(query.where(schema.series.c.digest.in_(batch)))
    }


def write_results(connection: sa.Connection, host_pk: int, results: Sequence[tuple[int, Result]]) -> None:
    """Replace the host's results. Each comes with its row in `series`."""
    connection.execute(sa.delete(schema.results).where(schema.results.c.host_pk == host_pk))
    details = documents.pack([dict(result.detail) for _, result in results])
    connection.execute(sa.update(schema.hosts).where(schema.hosts.c.pk == host_pk), {"details": details})
    rows = [
        {
            "host_pk": host_pk,
            "series_pk": series_pk,
            "position": position,
            "device": result.device,
            "device_uuid": result.device_uuid,
            "status": result.status,
            "reason": result.reason,
            "value": result.value,
            "limit": result.limit,
            "launches": struct.pack(f"<{len(result.launches)}d", *result.launches),
        }
        for position, (series_pk, result) in enumerate(results)
    ]
    if rows:
        connection.execute(sa.insert(schema.results), rows)


def read_results(connection: sa.Connection, run_pk: int) -> dict[int, list[Result]]:
    """By the host's row."""
    hosts, results = schema.hosts, schema.results
    query = sa.select(hosts.c.pk, hosts.c.name, hosts.c.details).where(hosts.c.run_pk == run_pk)
    series: dict[int, dict[str, Any]] = {}
    found = {}
    for host_pk, host, packed in connection.execute(query.order_by(hosts.c.pk)).all():
        rows = connection.execute(
            sa.select(results).where(results.c.host_pk == host_pk).order_by(results.c.position)
        ).all()
        series |= read_series(connection, {row.series_pk for row in rows} - series.keys())
        found[host_pk] = [
            Result(
                **series[series_pk],
                host=host,
                device=device,
                device_uuid=uuid,
                status=status,
                reason=reason,
                limit=limit,
                launches=struct.unpack(f"<{len(launches) // 8}d", launches),
                detail=detail,
            )
            for (_, series_pk, _, device, uuid, status, reason, _, limit, launches), detail in zip(
                rows, documents.unpack(packed) if packed else [], strict=True
            )
        ]
    return found


def read_series(connection: sa.Connection, pks: Collection[int]) -> dict[int, dict[str, Any]]:
    query = sa.select(schema.series.c.pk, *schema.series.c[_SERIES_FIELDS])
    return {
        pk: dict(zip(_SERIES_FIELDS, fields, strict=True))
        for batch in batches(list(pks))
        for pk, *fields in connection.execute(query.where(schema.series.c.pk.in_(batch)))
    }
