# Table 5: the similar instances against the target ones.
_BASE_: "table5-source-target.yaml"
ASYFOD:
  ALIGNMENT:
    SOURCE_SET: "similar"
    TARGET_SET: "target"
