# Table 4: the target instances move, and the source ones are fixed.
_BASE_: "table4-stop-target.yaml"
ASYFOD:
  ALIGNMENT:
    STOP_GRADIENT: "source"
