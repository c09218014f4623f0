_BASE_: "../factory-paper.yaml"
DATASETS:
  TEST: ["watercolor_test"]
SFFSDA:
  GUIDANCE:
    IMAGES: "watercolor_shots"
    SOURCE_TEXT: "photo"
    TARGET_TEXT: "watercolor"
