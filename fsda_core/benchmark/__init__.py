"""`fsda benchmark`: how fast the ops and the detectors are here. See docs/performance.md."""
