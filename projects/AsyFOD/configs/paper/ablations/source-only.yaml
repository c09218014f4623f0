# Table 7: the source alone.
_BASE_: "baseline.yaml"
DATALOADER:
  DOMAINS: ["source"]
