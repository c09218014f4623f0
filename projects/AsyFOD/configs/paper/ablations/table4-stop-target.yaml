# Table 4: all source instances against the fixed target ones, with no masking.
_BASE_: "../sim10k.yaml"
ASYFOD:
  MASKING: "none"
  ALIGNMENT:
    SOURCE_SET: "source"
    TARGET_SET: "target"
