# Table 6: the distance to the mean. sim10k.yaml has K-means.
_BASE_: "../sim10k.yaml"
ASYFOD:
  DIVISION:
    ESTIMATOR: "l2"
