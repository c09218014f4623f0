"""The configs of SF-FSDA and its detectors."""
