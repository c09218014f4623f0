# Table 3: ViPeD to COCO's people.
_BASE_: "Base-Paper.yaml"
DATASETS:
  TRAIN: ["viped_person"]
  SHOTS: ["coco_person_shots"]
  TEST: ["coco_person_val"]
SOLVER:
  MAX_ITER: 187500
