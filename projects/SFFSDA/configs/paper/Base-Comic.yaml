_BASE_: "../factory-paper.yaml"
DATASETS:
  TEST: ["comic_test"]
SFFSDA:
  GUIDANCE:
    IMAGES: "comic_shots"
    SOURCE_TEXT: "photo"
    TARGET_TEXT: "comic"
  ADAPT:
    DIRECTION_WEIGHT: 5.0
