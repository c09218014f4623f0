# Table 6: a Gaussian mixture. sim10k.yaml has K-means.
_BASE_: "../sim10k.yaml"
ASYFOD:
  DIVISION:
    ESTIMATOR: "gmm"
