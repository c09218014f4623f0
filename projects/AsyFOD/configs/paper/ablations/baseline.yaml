# Tables 4, 6 and 7: both domains, and no further loss.
_BASE_: "../sim10k.yaml"
ASYFOD:
  ENABLED: False
