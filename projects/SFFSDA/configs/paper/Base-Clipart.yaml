_BASE_: "../factory-paper.yaml"
DATASETS:
  TEST: ["clipart_test"]
SFFSDA:
  GUIDANCE:
    IMAGES: "clipart_shots"
    SOURCE_TEXT: "photo"
    TARGET_TEXT: "clipart"
