"""Finds capabilities that a plugin's source uses but its manifest does not request.

The scanner catches mistakes. It is not a sandbox, and a clean result does not prove a plugin safe.
"""

from authz.scanner.findings import Finding, scan

__all__ = ["Finding", "scan"]
