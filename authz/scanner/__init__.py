"""What a plugin's source needs and its manifest does not request. A check, not a jail."""

from authz.scanner.findings import Finding, scan

__all__ = ["Finding", "scan"]
