# The method with the paper's alpha and beta.
_BASE_: "Base-Adaptation.yaml"
ASYFOD:
  ENABLED: True
  DIVISION:
    BETA: 0.2
  ALIGNMENT:
    ALPHA: 1.0
