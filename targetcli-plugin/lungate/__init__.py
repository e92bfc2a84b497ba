"""Lungate's exports: one file each, from which every gateway's LIO configuration follows.

Programs start from lungate.exports.Exports. docs/python.md has a map of the package.
"""

__version__ = "0.1.0"
