"""Compressed JSON, and documents that are stored once however many runs use them."""

import hashlib
import json
import zlib
from typing import Any

import sqlalchemy as sa

from benchgate.store import schema
from benchgate.store.database import insert_new


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def pack(value: object) -> bytes:
    return zlib.compress(json.dumps(value, separators=(",", ":")).encode())


def unpack(content: bytes) -> Any:
    return json.loads(zlib.decompress(content))


def put(connection: sa.Connection, text: str) -> str:
    """Keep `text`, and return the digest that finds it."""
    row = {"digest": digest(text), "content": zlib.compress(text.encode())}
    connection.execute(insert_new(connection, schema.documents), row)
    return digest(text)
