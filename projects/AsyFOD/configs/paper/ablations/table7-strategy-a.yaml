# Table 7: dissimilar instances are not classified. No alignment.
_BASE_: "../sim10k.yaml"
ASYFOD:
  ALIGNMENT:
    ALPHA: 0.0
