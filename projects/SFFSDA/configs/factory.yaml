# Fine-tuning a source detector of any kind on generated images. The baselines share it.
MODEL:
  FROM_SOURCE_MODEL: True
  FREEZE_BATCH_NORM: True
DATALOADER:
  DOMAINS: ["target"]
  # The rest are the guard's twins, where there is a class to guard.
  TARGET_SHARE: 0.5
SOLVER:
  BASE_LR: 0.0002
  MAX_ITER: 200
SFFSDA:
  MAX_TILES: 4
VERSION: 2
