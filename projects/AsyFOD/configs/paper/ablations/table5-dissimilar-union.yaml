# Table 5: the dissimilar instances against the similar and target ones.
_BASE_: "table5-source-target.yaml"
ASYFOD:
  ALIGNMENT:
    SOURCE_SET: "dissimilar"
    TARGET_SET: "similar+target"
