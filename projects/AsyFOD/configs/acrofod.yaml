# Joint training without the source images that are farthest from the shots.
_BASE_: "joint.yaml"
ACROFOD:
  FILTER_ENABLED: True
