# The first shot set of every pair, and of a fourth from a drone's thermal camera.
base: pairs.yaml
pairs:
  cells: {source: cells/source.json, shots: [cells/shots1.json], test: cells/test.json}
  sim2real: {source: sim2real/source.json, shots: [sim2real/shots1.json], test: sim2real/test.json}
  art: {source: art/source.json, shots: [art/shots1.json], test: art/test.json}
  thermal: {source: thermal/source.json, shots: [thermal/shots1.json], test: thermal/test.json}
methods: [source-only, joint, asyfod]
reference: joint
