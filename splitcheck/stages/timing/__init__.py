"""Timing eager against split against fused. The device itself is behind `execution.bench.Bench`."""
