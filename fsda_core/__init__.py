"""What every adaptation method shares: data, detectors, ops, training, checkpoints and scores."""
