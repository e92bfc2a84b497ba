"""Exports as Kubernetes volumes: docs/kubernetes.md.

All but `manifest` need the Kubernetes client.
"""
