# For `fsda train`: the source detector of every cross-domain benchmark.
_BASE_: "../ssd300-vgg16.yaml"
DATASETS:
  TRAIN: ["voc07_trainval", "voc12_trainval"]
  TEST: ["voc07_test"]
