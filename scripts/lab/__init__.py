"""Real storage servers, guests and initiators for tests, benchmarks and the demo.

docs/testing.md is the tour.
"""
