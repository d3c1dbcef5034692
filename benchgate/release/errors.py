"""Refusals that a page answers with a status of their own."""

from benchgate.errors import InputError


class UnknownReleaseError(InputError):
    """No release of this name is stored."""


class NotAllowedError(InputError):
    """The release file does not give the user this role."""


class StaleEvidenceError(InputError):
    """The evidence is no longer what the approver saw."""
