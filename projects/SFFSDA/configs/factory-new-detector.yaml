# Without a source detector: a light SSD, trained on the generated images alone.
_BASE_: "ssd-light.yaml"
DATALOADER:
  DOMAINS: ["target"]
SOLVER:
  MAX_ITER: 600
SFFSDA:
  MAX_TILES: 4
