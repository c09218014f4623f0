# For --config-file: the paper's choices, where ours differ. Meant for SSD300 and a large public
# generator on a GPU. The paper gives no fine-tuning schedule; this is the benchmark's usual rate.
INPUT:
  SSD:
    SHUFFLE_CHANNELS: True
    MAX_ZOOM_OUT: 4.0
SOLVER:
  OPTIMIZER: "SGD"
  IMS_PER_BATCH: 32
  BASE_LR: 0.00001
  FINAL_LR_FACTOR: 1.0
  MAX_ITER: 500
SFFSDA:
  MAX_TILES: 1
  GUARD:
    ENABLED: False
  SCENES:
    SHARE: 0.0
  ADAPT:
    STEPS: 1000
    FREEZE_DISCRIMINATOR: True
    MATCH_COLOURS: False
    LAYOUT_WEIGHT: 0.0
    TEXTURE_WEIGHT: 0.0
    PATH_WEIGHT: 2.0
  HEAD:
    OPTIMIZER: "SGD"
    LR: 0.0001
    STEPS: 1000
    DROPOUT: 0.0
