# Fine-tuning a source detector of any kind on generated images. The baselines share it.
MODEL:
  FROM_SOURCE_MODEL: True
  FREEZE_BATCH_NORM: True
DATALOADER:
  DOMAINS: ["target"]
  # The rest are the guard's twins, where there is a class to guard.
  TARGET_SHARE: 0.5
INPUT:
  # The target's colours and sizes are what there is to learn.
  SSD:
    SHUFFLE_CHANNELS: False
    MAX_ZOOM_OUT: 1.5
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.0002
  MAX_ITER: 80
SFFSDA:
  MAX_TILES: 4
VERSION: 2
