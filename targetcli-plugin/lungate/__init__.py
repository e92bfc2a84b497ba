"""Lungate's exports: one file each, from which every gateway's LIO configuration follows.

Programs start from lungate.exports.Exports. docs/python.md has a map of the package.
"""

__version__ = "0.2.0"
# Its gateways neither read nor write a volume's export record.
FIRST_RELEASE = "0.1.0"
