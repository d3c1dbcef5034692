"""The child that watches the GPUs. It is a process of its own because a sick GPU can hang whoever asks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection

from benchgate_runner.host.sensors import Sensor, open_sensor
from benchgate_runner.protocol import Device, Fault, Telemetry

INTERVAL_S = 1.0
# From inside a container other users' processes may be invisible, but their load is not.
_BUSY_PCT = 20


@dataclass(frozen=True)
class Usage:
    """The answer to any message: who uses each GPU that is in use."""

    by_device: dict[str, str]


def watch(pipe: Connection, devices: Sequence[Device]) -> None:
    sensors = {device.name: sensor for device in devices if (sensor := open_sensor(device))}
    reported: set[Fault] = set()
    while True:
        asked = pipe.poll(INTERVAL_S)
        readings = {name: sensor.read() for name, sensor in sensors.items()}
        for name, reading in readings.items():
            pipe.send(reading)
            for fault in set(_faults(sensors[name], reading)) - reported:
                reported.add(fault)
                pipe.send(fault)
        if asked:
            pipe.recv()
            users = {name: _users(sensors[name], reading) for name, reading in readings.items()}
            pipe.send(Usage({name: text for name, text in users.items() if text}))


def _faults(sensor: Sensor, reading: Telemetry) -> Iterator[Fault]:
    for reason in sensor.new_faults():
        yield Fault(reading.device, reason)
    if reading.figures.get("ecc_uncorrected"):
        yield Fault(reading.device, "uncorrected ECC errors since the driver was loaded")


def _users(sensor: Sensor, reading: Telemetry) -> str:
    load = reading.figures.get("utilization_pct", 0)
    return ", ".join(sensor.processes()) or (
        f"an unseen process ({load:.0f}% load)" if load >= _BUSY_PCT else ""
    )
