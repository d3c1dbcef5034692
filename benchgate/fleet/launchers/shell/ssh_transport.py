"""Running one command on a target over SSH."""

import asyncio

from benchgate.fleet.hosts import Host
from benchgate.fleet.launcher import DisconnectedError
from benchgate.fleet.launchers.shell.transport import Command, Output, exchange
from benchgate.fleet.ssh import Connect, asyncssh, log_in


class SshTransport:
    """Connects when first needed, and again after a failure."""

    def __init__(self, host: Host, connect: Connect) -> None:
        self._host = host
        self._connect = connect
        self._connection: asyncssh.SSHClientConnection | None = None

    async def run(self, command: Command, timeout_s: float) -> Output:
        if self._connection is None or self._connection.is_closed():
            self._connection = await log_in(self._host, self._connect)
        try:
            async with asyncio.timeout(timeout_s):
                process = await self._connection.create_process(
                    command.line, encoding=None, request_pty=False
                )
                stdout, stderr = await exchange(process, command)
                await process.wait_closed()
            if process.returncode is None:
                raise asyncssh.ConnectionLost("it closed in the middle of a command")
        except (OSError, asyncssh.Error) as error:
            self.close()
            cause = f"no answer in {timeout_s:.0f} s" if isinstance(error, TimeoutError) else error
            raise DisconnectedError(f"the SSH connection was lost: {cause}") from None
        return Output(process.returncode, stdout, stderr)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None
