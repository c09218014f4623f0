# Neighbouring frames of `thermal` resemble each other. Here each flight lies in one half.
base: teacher.yaml
pairs:
  thermal:
    source: thermal/source.json
    shots: [thermal/shots1.json, thermal/shots2.json]
    test: thermal/test.json
    groups: ^\d+_\d+_\d+_  # the time of day, the height and the angle
