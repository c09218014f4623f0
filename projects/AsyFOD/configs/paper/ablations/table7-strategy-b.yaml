# Table 7: nor are they regressed.
_BASE_: "table7-strategy-a.yaml"
ASYFOD:
  MASKING: "both"
