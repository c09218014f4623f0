_BASE_: "Base-Adaptation.yaml"
ASYFOD:
  ENABLED: True
