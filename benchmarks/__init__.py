"""The measurements behind the docs. Each runs as `python -m benchmarks.NAME`."""
