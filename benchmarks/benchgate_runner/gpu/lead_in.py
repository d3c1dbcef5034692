"""The harness's own kernels, which precede a sample. They are PTX so that the driver alone can run them."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from benchgate_runner.gpu import driver
from benchgate_runner.gpu.memory import DeviceArray

FLUSH = "benchgate_flush"
HOLD = "benchgate_hold"

_BLOCK = 256
_PTX = f"""
.version 6.0
.target sm_50
.address_size 64

.visible .entry {FLUSH}(.param .u64 buffer, .param .u64 dirty) {{
    .reg .pred write;
    .reg .u32 block, thread, index, word<4>;
    .reg .u64 address, flag;
    ld.param.u64 flag, [dirty];
    setp.ne.u64 write, flag, 0;
    ld.param.u64 address, [buffer];
    mov.u32 block, %ctaid.x;
    mov.u32 thread, %tid.x;
    mad.lo.u32 index, block, {_BLOCK}, thread;
    mad.wide.u32 address, index, 16, address;
    @write st.global.v4.u32 [address], {{index, block, thread, index}};
    @!write ld.volatile.global.v4.u32 {{word0, word1, word2, word3}}, [address];
    ret;
}}

.visible .entry {HOLD}(.param .u64 nanoseconds) {{
    .reg .pred early;
    .reg .u64 now, end;
    ld.param.u64 end, [nanoseconds];
    mov.u64 now, %globaltimer;
    add.u64 end, end, now;
again:
    mov.u64 now, %globaltimer;
    setp.lt.u64 early, now, end;
    @early bra again;
    ret;
}}
"""


def flush(l2_bytes: int, stream: int, *, dirty: bool) -> None:
    """Push the work's data out of the L2 cache, by reading twice its size, or with `dirty` by writing it."""
    _flush_kernel(l2_bytes, stream, dirty)()


def hold(seconds: float, stream: int) -> None:
    _hold_kernel(round(seconds * 1e9), stream)()


@functools.cache
def _module() -> driver.Module:
    return driver.Module(_PTX.encode())


@functools.cache
def _buffer(l2_bytes: int) -> DeviceArray:
    return DeviceArray([2 * l2_bytes], np.uint8)


@functools.lru_cache(maxsize=8)
def _flush_kernel(l2_bytes: int, stream: int, dirty: bool) -> Callable[[], None]:
    buffer = _buffer(l2_bytes)
    return _module().bind(FLUSH, buffer.nbytes // (16 * _BLOCK), _BLOCK, buffer.address, dirty, stream=stream)


@functools.lru_cache(maxsize=8)
def _hold_kernel(nanoseconds: int, stream: int) -> Callable[[], None]:
    return _module().bind(HOLD, 1, 1, nanoseconds, stream=stream)
