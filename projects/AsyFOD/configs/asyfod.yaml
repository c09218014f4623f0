# The default. At the paper's alpha of 1, alignment's gradient on the backbone is tens of times
# detection's, and undoes the source training.
_BASE_: "asyfod-paper.yaml"
ASYFOD:
  ALIGNMENT:
    ALPHA: 0.01
