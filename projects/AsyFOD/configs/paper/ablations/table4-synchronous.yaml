# Table 4: both sets move.
_BASE_: "table4-stop-target.yaml"
ASYFOD:
  ALIGNMENT:
    STOP_GRADIENT: "none"
