"""AMD GPUs, found and watched through amdsmi."""

from __future__ import annotations

import functools
from typing import Any

from benchgate_runner.errors import NoDevice
from benchgate_runner.host.sensors import readable
from benchgate_runner.protocol import Device, Scalar, Telemetry


def find_devices() -> list[Device]:
    try:
        smi = _amdsmi()
    except Exception:
        return []
    if not hasattr(smi, "amdsmi_get_gpu_enumeration_info"):
        raise NoDevice("this amdsmi cannot tell which GPU is which to HIP; it needs ROCm 6.4 or newer")
    return [
        Device(
            name=f"gpu{index}",
            kind="gpu",
            model=smi.amdsmi_get_gpu_asic_info(handle)["market_name"],
            uuid=smi.amdsmi_get_gpu_device_uuid(handle),
            properties={
                "vendor": "AMD",
                "pci_address": smi.amdsmi_get_gpu_device_bdf(handle),
                # HIP numbers the GPUs in another order than amdsmi does.
                "hip_index": smi.amdsmi_get_gpu_enumeration_info(handle)["hip_id"],
            },
        )
        for index, handle in enumerate(smi.amdsmi_get_processor_handles())
    ]


def versions() -> dict[str, str]:
    smi = _amdsmi()
    first = smi.amdsmi_get_processor_handles()[0]
    getters = {"driver": lambda: smi.amdsmi_get_gpu_driver_info(first)["driver_version"]}
    return readable(getters, smi.AmdSmiException)


@functools.cache
def _amdsmi() -> Any:
    import amdsmi

    amdsmi.amdsmi_init()
    return amdsmi


class AmdSensor:
    def __init__(self, device: Device) -> None:
        self._name = device.name
        self._smi = _amdsmi()
        self._handle = self._smi.amdsmi_get_processor_handle_from_bdf(device.properties["pci_address"])

    def read_clocks(self) -> Telemetry:
        smi, handle = self._smi, self._handle
        figures = self._numbers(
            sm_mhz=lambda: smi.amdsmi_get_clock_info(handle, smi.AmdSmiClkType.GFX)["clk"],
            memory_mhz=lambda: smi.amdsmi_get_clock_info(handle, smi.AmdSmiClkType.MEM)["clk"],
            power_w=lambda: smi.amdsmi_get_power_info(handle)["socket_power"],
            throttled=lambda: smi.amdsmi_get_gpu_metrics_info(handle)["throttle_status"],
        )
        return Telemetry(self._name, figures, ("throttled",) if figures.pop("throttled", 0) else ())

    def read(self) -> Telemetry:
        smi, handle = self._smi, self._handle
        reading = self.read_clocks()
        reading.figures.update(
            self._numbers(
                temperature_c=lambda: smi.amdsmi_get_temp_metric(
                    handle, smi.AmdSmiTemperatureType.HOTSPOT, smi.AmdSmiTemperatureMetric.CURRENT
                ),
                utilization_pct=lambda: smi.amdsmi_get_gpu_activity(handle)["gfx_activity"],
                memory_used_bytes=lambda: smi.amdsmi_get_gpu_memory_usage(handle, smi.AmdSmiMemoryType.VRAM),
                ecc_corrected=lambda: smi.amdsmi_get_gpu_total_ecc_count(handle)["correctable_count"],
                ecc_uncorrected=lambda: smi.amdsmi_get_gpu_total_ecc_count(handle)["uncorrectable_count"],
            )
        )
        return reading

    def conditions(self) -> dict[str, Scalar]:
        try:
            cap = self._smi.amdsmi_get_power_cap_info(self._handle)
        except self._smi.AmdSmiException:
            return {}
        changed = cap["power_cap"] != cap["default_power_cap"]
        return {"power_limit_w": round(cap["power_cap"] / 1e6)} if changed else {}

    def processes(self) -> list[str]:
        try:
            running = self._smi.amdsmi_get_gpu_process_list(self._handle)
        except self._smi.AmdSmiException:
            return []
        return [f"{p['name']} (pid {p['pid']})" for p in running if p["memory_usage"]["vram_mem"]]

    def new_faults(self) -> list[str]:
        """AMD has nothing like an Xid; its faults show in the ECC counts."""
        return []

    def _numbers(self, **getters: Any) -> dict[str, float]:
        values = readable(getters, (self._smi.AmdSmiException, KeyError))
        # amdsmi answers "N/A" for what a GPU lacks.
        return {name: value for name, value in values.items() if isinstance(value, (int, float))}
