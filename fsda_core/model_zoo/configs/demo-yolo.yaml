# For `fsda train --eval-only`. The architecture and the classes come with the weights.
MODEL:
  WEIGHTS: "demo-yolo"
DATASETS:
  TEST: ["demo_clear_test", "demo_test"]
OUTPUT_DIR: "output/demo-yolo"
VERSION: 2
