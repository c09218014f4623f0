"""The configs of AsyFOD and its baselines."""
