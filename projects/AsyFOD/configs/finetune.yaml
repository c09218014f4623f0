# The shots alone.
_BASE_: "joint.yaml"
DATALOADER:
  DOMAINS: ["target"]
